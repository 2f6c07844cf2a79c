//! A computation of one 64-bit word from a thread's registers and memory. It is how a breakpoint's condition gets from the
//! debug information to machine code.
//!
//! A formula may give up, by coming to [`Node::Unknown`], a bad address or a division by zero. The debugger then decides.

use std::rc::Rc;

/// A larger formula is unknown.
const SIZE_LIMIT: u32 = 2000;

#[derive(Clone, Debug, PartialEq)]
pub struct Formula(Rc<Node>, u32);

#[derive(Debug, PartialEq)]
pub enum Node {
    Constant(u64),
    /// The low 64 bits, by DWARF number.
    Register(u16),
    /// 1, 2, 4 or 8 bytes, widened with zeros.
    Load(Formula, u8),
    Unary(Unary, Formula),
    Binary(Binary, Formula, Formula),
    /// The second if the first is not zero, and otherwise the third. Only that one is worked out.
    Choice([Formula; 3]),
    Unknown,
}

/// A float is the bits of a double, and a single those of a C `float`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Extend {
        bits: u8,
        is_signed: bool,
    },
    FloatOfSigned,
    FloatOfSingle,
    SingleOfFloat,
    SquareRoot,
    /// It gives up outside the range.
    SignedOfFloat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide {
        is_signed: bool,
    },
    Remainder {
        is_signed: bool,
    },
    And,
    Or,
    Xor,
    /// Shifts give up from 64 on.
    ShiftLeft,
    ShiftRight {
        is_signed: bool,
    },
    Equal,
    Less {
        is_signed: bool,
    },
    Float(Float),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Float {
    Add,
    Subtract,
    Multiply,
    Divide,
    Equal,
    Less,
    LessOrEqual,
}

impl From<u64> for Formula {
    fn from(value: u64) -> Self {
        Self::new(Node::Constant(value))
    }
}

impl Node {
    pub fn operands(&self) -> Vec<&Formula> {
        match self {
            Self::Constant(_) | Self::Register(_) | Self::Unknown => Vec::new(),
            Self::Load(inner, _) | Self::Unary(_, inner) => vec![inner],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Choice(parts) => parts.iter().collect(),
        }
    }
}

impl Formula {
    fn new(node: Node) -> Self {
        let operands = node.operands();
        let size = 1 + operands.iter().map(|own| own.1).sum::<u32>();
        let mut needed = operands.iter().take(if matches!(node, Node::Choice(_)) { 1 } else { 2 });
        if size > SIZE_LIMIT || needed.any(|own| own.is_unknown()) {
            Self::unknown()
        } else {
            Self(node.into(), size)
        }
    }

    pub fn unknown() -> Self {
        Self(Node::Unknown.into(), 1)
    }

    pub fn register(number: u16) -> Self {
        Self::new(Node::Register(number))
    }

    pub fn node(&self) -> &Node {
        &self.0
    }

    pub fn is_unknown(&self) -> bool {
        *self.0 == Node::Unknown
    }

    /// Whether it may give up, and can never come out as zero, like `a || unknown`.
    pub fn is_futile(&self) -> bool {
        let may_be_zero = |own: &Self| !own.is_unknown() && own.constant().is_none_or(|value| value == 0);
        self.has_outcome(&Self::is_unknown) && !self.has_outcome(&may_be_zero)
    }

    fn has_outcome(&self, is_it: &dyn Fn(&Self) -> bool) -> bool {
        match self.node() {
            Node::Choice([_, outcomes @ ..]) => outcomes.iter().any(|own| own.has_outcome(is_it)),
            _ => is_it(self),
        }
    }

    pub fn constant(&self) -> Option<u64> {
        if let Node::Constant(value) = *self.0 { Some(value) } else { None }
    }

    /// What lies at this address.
    pub fn load(self, size: u64) -> Self {
        if matches!(size, 1 | 2 | 4 | 8) { Self::new(Node::Load(self, size as u8)) } else { Self::unknown() }
    }

    pub fn unary(self, operator: Unary) -> Self {
        Self::new(Node::Unary(operator, self))
    }

    /// The number that its low bits stand for.
    pub fn extend(self, bits: u64, is_signed: bool) -> Self {
        match (bits, self.constant()) {
            (64, _) => self,
            (1..64, Some(value)) if value >> (bits - 1) == 0 => self,
            (1..64, Some(value)) if !is_signed => (value & u64::MAX >> (64 - bits)).into(),
            (1..64, _) => self.unary(Unary::Extend { bits: bits as u8, is_signed }),
            _ => Self::unknown(),
        }
    }

    pub fn with(self, operator: Binary, right: impl Into<Self>) -> Self {
        let right = right.into();
        match (operator, self.node(), right.constant()) {
            (Binary::Add, _, Some(0)) => self,
            (Binary::Add, Node::Constant(left), Some(right)) => left.wrapping_add(right).into(),
            _ => Self::new(Node::Binary(operator, self, right)),
        }
    }

    pub fn plus(self, right: impl Into<Self>) -> Self {
        self.with(Binary::Add, right)
    }

    pub fn is_zero(self) -> Self {
        self.with(Binary::Equal, 0)
    }

    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        match self.constant() {
            Some(0) => otherwise.into(),
            Some(_) => then.into(),
            None => Self::new(Node::Choice([self, then.into(), otherwise.into()])),
        }
    }

    /// It gives up where `test` is zero.
    pub fn provided(self, test: Self) -> Self {
        if self.is_unknown() { self } else { test.choose(self, Self::unknown()) }
    }
}
