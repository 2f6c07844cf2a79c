// Each variable and function has a different value, so a result tells which one lookup has found.
namespace coarse {
int level = 1;
int depth = 10;
int refine(int) { return 1; }
} // namespace coarse
namespace fine {
int level = 2;
int depth = 20;
int width = 200;
int refine(double) { return 2; }
} // namespace fine
namespace chained {
using namespace fine;
inline namespace version2 {
int height = 7;
}
} // namespace chained
namespace alias = coarse;
int width = 300;

namespace solver {
int depth = 30;
namespace detail {
int width = 400;
}
int run() {
    using namespace coarse;
    using namespace detail;
    return depth + width + level; // @nested
}
} // namespace solver

int use_directives() {
    using namespace coarse;
    int sum = level; // @first_directive
    sum++;
    using namespace fine;
    return sum + refine(1) + refine(1.0); // @both_directives
}

int use_declarations() {
    int sum = width; // @before_declaration
    int depth = 5;
    using fine::width;
    {
        using coarse::depth;
        sum += depth + width; // @inner_declaration
    }
    {
        using namespace chained;
        sum += level + height; // @transitive
    }
    return sum + depth + alias::level; // @after_blocks
}

int main() { return solver::run() + use_directives() + use_declarations() == 0; }

using namespace fine;
