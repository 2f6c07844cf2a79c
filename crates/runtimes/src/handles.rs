//! MPI's handles and statuses by what they stand for, which is the same in every rank.

use std::mem::offset_of;

use engine::Scene;
use protocol::{Item, Notation, Value};
use recorder::abi::Abi;
use recorder::record::{self as raw, ANY};

use crate::record::{header, recorded_call, table};

/// A name without its `MPI_`, its value in MPICH's family, and its value in Open MPI's Fortran.
type Predefined = (&'static str, u32, u32);

#[rustfmt::skip]
const PREDEFINED: [(&str, &[Predefined]); 8] = [
    ("MPI_Comm", &[("COMM_WORLD", 0x44000000, 0), ("COMM_SELF", 0x44000001, 1), ("COMM_NULL", 0x04000000, 2)]),
    ("MPI_Request", &[("REQUEST_NULL", 0x2c000000, 0)]),
    ("MPI_Group", &[("GROUP_NULL", 0x08000000, 0), ("GROUP_EMPTY", 0x48000000, 1)]),
    ("MPI_Win", &[("WIN_NULL", 0x20000000, 0)]),
    ("MPI_Info", &[("INFO_NULL", 0x1c000000, 0), ("INFO_ENV", 0x5c000001, 1)]),
    ("MPI_Errhandler", &[
        ("ERRHANDLER_NULL", 0x14000000, 0), ("ERRORS_ARE_FATAL", 0x54000000, 1), ("ERRORS_RETURN", 0x54000001, 2),
    ]),
    ("MPI_Op", &[
        ("OP_NULL", 0x18000000, 0), ("MAX", 0x58000001, 1), ("MIN", 0x58000002, 2), ("SUM", 0x58000003, 3),
        ("PROD", 0x58000004, 4), ("LAND", 0x58000005, 5), ("BAND", 0x58000006, 6), ("LOR", 0x58000007, 7),
        ("BOR", 0x58000008, 8), ("LXOR", 0x58000009, 9), ("BXOR", 0x5800000a, 10), ("MINLOC", 0x5800000b, 12),
        ("MAXLOC", 0x5800000c, 11), ("REPLACE", 0x5800000d, 13), ("NO_OP", 0x5800000e, 14),
    ]),
    ("MPI_Datatype", &[
        ("DATATYPE_NULL", 0x0c000000, 0), ("CHAR", 0x4c000101, 34), ("SIGNED_CHAR", 0x4c000118, 36),
        ("UNSIGNED_CHAR", 0x4c000102, 35), ("BYTE", 0x4c00010d, 1), ("WCHAR", 0x4c00040e, 33),
        ("SHORT", 0x4c000203, 37), ("UNSIGNED_SHORT", 0x4c000204, 38), ("INT", 0x4c000405, 39),
        ("UNSIGNED", 0x4c000406, 40), ("LONG", 0x4c000807, 41), ("UNSIGNED_LONG", 0x4c000808, 42),
        ("FLOAT", 0x4c00040a, 45), ("DOUBLE", 0x4c00080b, 46), ("LONG_DOUBLE", 0x4c00100c, 47),
        ("LONG_LONG_INT", 0x4c000809, 43), ("UNSIGNED_LONG_LONG", 0x4c000819, 44), ("PACKED", 0x4c00010f, 2),
        ("FLOAT_INT", 0x8c000000, 48), ("DOUBLE_INT", 0x8c000001, 49), ("LONG_INT", 0x8c000002, 51),
        ("SHORT_INT", 0x8c000003, 53), ("2INT", 0x4c000816, 52), ("LONG_DOUBLE_INT", 0x8c000004, 50),
        ("COMPLEX", 0x4c00081e, 18), ("DOUBLE_COMPLEX", 0x4c001022, 22), ("LOGICAL", 0x4c00041d, 6),
        ("REAL", 0x4c00041c, 13), ("DOUBLE_PRECISION", 0x4c00081f, 17), ("INTEGER", 0x4c00041b, 7),
        ("2INTEGER", 0x4c000820, 25), ("2REAL", 0x4c000821, 23), ("2DOUBLE_PRECISION", 0x4c001023, 24),
        ("CHARACTER", 0x4c00011a, 5), ("REAL4", 0x4c000427, 14), ("REAL8", 0x4c000829, 15),
        ("REAL16", 0x4c00102b, 16), ("COMPLEX8", 0x4c000828, 19), ("COMPLEX16", 0x4c00102a, 20),
        ("COMPLEX32", 0x4c00202c, 21), ("INTEGER1", 0x4c00012d, 8), ("INTEGER2", 0x4c00022f, 9),
        ("INTEGER4", 0x4c000430, 10), ("INTEGER8", 0x4c000831, 11), ("INT8_T", 0x4c000137, 58),
        ("INT16_T", 0x4c000238, 60), ("INT32_T", 0x4c000439, 62), ("INT64_T", 0x4c00083a, 64),
        ("UINT8_T", 0x4c00013b, 59), ("UINT16_T", 0x4c00023c, 61), ("UINT32_T", 0x4c00043d, 63),
        ("UINT64_T", 0x4c00083e, 65), ("C_BOOL", 0x4c00013f, 68), ("C_FLOAT_COMPLEX", 0x4c000840, 69),
        ("C_DOUBLE_COMPLEX", 0x4c001041, 70), ("C_LONG_DOUBLE_COMPLEX", 0x4c002042, 71), ("AINT", 0x4c000843, 66),
        ("OFFSET", 0x4c000844, 67), ("COUNT", 0x4c000845, 72), ("CXX_BOOL", 0x4c000133, 54),
        ("CXX_FLOAT_COMPLEX", 0x4c000834, 55), ("CXX_DOUBLE_COMPLEX", 0x4c001035, 56),
    ]),
];

/// Of the ABI of MPI 5.
const STANDARD: [(&str, u64); 5] =
    [("COMM_NULL", 0x100), ("COMM_WORLD", 0x101), ("COMM_SELF", 0x102), ("INT", 0x209), ("DOUBLE", 0x214)];

/// In C, Open MPI's handle is the address of this object.
fn open_mpi_symbol(kind: &str, name: &str) -> String {
    let short = [
        ("DOUBLE_PRECISION", "dblprec"),
        ("DOUBLE_COMPLEX", "dblcplex"),
        ("LONG_DOUBLE_INT", "longdbl_int"),
        ("COMPLEX", "cplex"),
        ("2DOUBLE_PRECISION", "2dblprec"),
        ("CXX_FLOAT_COMPLEX", "cxx_cplex"),
        ("CXX_DOUBLE_COMPLEX", "cxx_dblcplex"),
    ];
    let own = short.iter().find(|own| own.0 == name).map_or(name.to_lowercase(), |own| own.1.into());
    match kind {
        "MPI_Request" => format!("ompi_{own}"),
        "MPI_Op" if name != "OP_NULL" => format!("ompi_mpi_op_{own}"),
        _ => format!("ompi_mpi_{own}"),
    }
}

fn abi_of(scene: &Scene) -> Option<Abi> {
    match () {
        () if scene.libraries().any(|path| path.contains("libmpi_abi")) => Some(Abi::Standard),
        () if scene.symbol("ompi_mpi_comm_world", job::is_mpi_library).is_some() => Some(Abi::OpenMpi),
        () => scene.symbol("PMPI_Init", job::is_mpi_library).map(|_| Abi::Mpich),
    }
}

/// Its type's name, its size and its value.
pub fn constant(name: &str, is_fortran: bool, scene: &Scene) -> Option<(&'static str, u64, u64)> {
    let name = if is_fortran { &name.to_uppercase() } else { name };
    let name = name.strip_prefix("MPI_")?;
    let (kind, own) =
        PREDEFINED.iter().find_map(|(kind, all)| Some((*kind, all.iter().find(|own| own.0 == name)?)))?;
    Some(match abi_of(scene)? {
        Abi::Mpich => (kind, 4, own.1.into()),
        Abi::OpenMpi if is_fortran => (kind, 4, own.2.into()),
        Abi::OpenMpi => (kind, 8, scene.symbol(&open_mpi_symbol(kind, name), job::is_mpi_library)?),
        Abi::Standard => (kind, 8, STANDARD.iter().find(|own| own.0 == name)?.1),
    })
}

fn described<const N: usize>(title: &str, fields: [(&str, String); N]) -> Value {
    Value::whole(
        title,
        Notation::Record,
        fields.map(|(name, text)| Item::new(name, Value::Scalar(text))).into(),
        false,
    )
}

pub fn meaning(type_name: &str, bytes: &[u8], scene: &Scene) -> Option<Value> {
    let int = |index: usize| Some(u32::from_le_bytes(*bytes.as_chunks().0.get(index)?));
    let long = |low: usize| Some(u64::from(int(low)?) | u64::from(int(low + 1)?) << 32);
    if type_name.eq_ignore_ascii_case("MPI_Status") {
        // `MPI_ERROR` is left out, since most calls do not set it.
        let (source, size) = match bytes.len() {
            20 => (2, u64::from(int(0)?) | u64::from(int(1)? >> 1) << 32),
            24 => (0, long(4)?),
            _ => return None,
        };
        let [source, tag] = [int(source)?, int(source + 1)?].map(|own| (own as i32).to_string());
        return Some(described("", [("MPI_SOURCE", source), ("MPI_TAG", tag), ("bytes", size.to_string())]));
    }
    let (kind, all) = PREDEFINED.iter().find(|own| own.0.eq_ignore_ascii_case(type_name))?;
    let handle = long(0).or(int(0).map(u64::from))?;
    let is_index = bytes.len() == 4 && abi_of(scene) == Some(Abi::OpenMpi);
    let symbol = (bytes.len() == 8).then(|| scene.name_at(handle)).flatten();
    let is_it = |own: &&Predefined| match bytes.len() {
        4 => u64::from(if is_index { own.2 } else { own.1 }) == handle,
        _ => symbol.map_or_else(
            || STANDARD.contains(&(own.0, handle)),
            |symbol| symbol == open_mpi_symbol(kind, own.0),
        ),
    };
    let predefined = all.iter().find(is_it).map(|own| Value::Scalar(format!("MPI_{}", own.0)));
    let unknown = || (bytes.len() == 4 && !is_index).then(|| Value::Scalar(format!("{handle:#x}")));
    predefined.or_else(|| recorded(kind, handle, scene).filter(|_| !is_index)).or_else(unknown)
}

/// What the program has made itself is known only to the recorder.
fn recorded(kind: &str, handle: u64, scene: &Scene) -> Option<Value> {
    let (address, header) = header(scene).ok().filter(|own| own.1.version == raw::VERSION && handle != 0)?;
    let (at, title) = (|offset: usize| address + offset as u64, format!("{kind} "));
    Some(match kind {
        "MPI_Comm" | "MPI_Win" => {
            let all: Vec<raw::Comm> =
                table(scene, at(offset_of!(raw::Record, comms)), header.comms as usize, raw::COMM_LIMIT)
                    .ok()?;
            let own = all.iter().find(|own| {
                own.handle == handle
                    && own.status == raw::LIVE
                    && (own.is_window != 0) == (kind == "MPI_Win")
                    && own.size > 0
            })?;
            described(&title, [("size", own.size.to_string()), ("rank", own.own_rank.to_string())])
        }
        "MPI_Request" if header.is_born_complete(handle) => Value::Scalar("MPI_Request (complete)".into()),
        "MPI_Request" => {
            let all: Vec<raw::Request> = table(
                scene,
                at(offset_of!(raw::Record, requests)),
                header.requests as usize,
                raw::REQUEST_LIMIT,
            )
            .ok()?;
            let own = &all.iter().find(|own| own.is_used != 0 && own.handle == handle)?.operation;
            let (call, number) = (recorded_call(own.call).to_string(), |number: i32| {
                if number == ANY { "any".into() } else { number.to_string() }
            });
            match crate::mpi::is_message(&call) {
                true => described(
                    &title,
                    [
                        ("call", call),
                        ("peer", number(own.peer)),
                        ("tag", number(own.tag)),
                        ("count", own.count.to_string()),
                    ],
                ),
                false => described(&title, [("call", call)]),
            }
        }
        "MPI_Datatype" => {
            let place = at(offset_of!(raw::Record, datatypes)
                + handle as usize % raw::TYPE_LIMIT * size_of::<raw::Datatype>());
            let own =
                table::<raw::Datatype>(scene, place, 1, 1).ok()?.pop().filter(|own| own.handle == handle)?;
            described(&title, [("size", own.size.to_string())])
        }
        _ => return None,
    })
}
