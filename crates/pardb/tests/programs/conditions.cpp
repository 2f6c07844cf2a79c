// Loops for conditional breakpoints, which check their own results. argv[1] chooses one.
#include <array>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define APART __attribute__((noinline))

struct Base {
    short s = 0;
};
struct Cell : Base {
    signed char c = 0;
    unsigned char uc = 0;
    int low : 3;
    unsigned wide : 19;
    unsigned u = 0;
    unsigned long ul = 0;
    float f = 0;
    double d = 0;
    bool is_odd = false;
    long row[4] = {};
    Cell *next = nullptr;
    static constexpr int LIMIT = 5;
    static int visits;
    Cell() : low(0), wide(0) {}
    APART void visit(int i, long l, double x, const Cell &other);
};

enum Colour { RED, GREEN, BLUE } colour;
int Cell::visits;
Cell one, other;
int grid[3][5];
std::vector<double> samples(7);
std::array<int, 4> fixed;
std::unique_ptr<Cell> sole;
std::unique_ptr<long[]> row_of;
std::shared_ptr<Cell> shared;
thread_local int own;
volatile long sink;

void Cell::visit(int i, long l, double x, const Cell &other) {
    sink = i + l + (x > 0) + other.s + s; // @visit
}

static void values() {
    const double odd[] = {0.0, -0.0, 0.1, -2.5, 3, 1e300, NAN, INFINITY, 5e-324};
    unsigned long state = 1;
    auto next = [&] {
        state = state * 6364136223846793005 + 1442695040888963407;
        return (long)state >> (state >> 30 & 3 ? 60 : state >> 20 & 63);
    };
    one.next = &other;
    row_of.reset(new long[4]{-1, 0, 1, Cell::LIMIT});
    for (int i = 0; i < 120; i++) {
        for (Cell *cell : {&one, &other}) {
            cell->s = next(), cell->c = next(), cell->uc = next(), cell->low = next(), cell->wide = next();
            cell->u = next(), cell->ul = next(), cell->is_odd = next() & 1, cell->row[i % 4] = next();
            cell->f = odd[(next() & 0xffff) % 9], cell->d = odd[(next() & 0xffff) % 9];
        }
        colour = Colour(i % 3), grid[i % 3][i % 5] = next(), own = next(), fixed[i % 4] = next();
        samples[i % 7] = next() / 4.0;
        sole = std::make_unique<Cell>(other), shared = i % 5 ? std::make_shared<Cell>(one) : nullptr;
        Cell::visits++;
        one.visit(i, next(), odd[i % 9], other);
    }
}

// Each register, the flags and the red zone carry something across the label.
extern "C" long carry(long i, double x);
asm(R"(
    .text
    .globl carry, carried
    .type carry, @function; .type carried, @function
carry:
    .cfi_startproc
    mov %rdi, -8(%rsp); mov %rdi, -128(%rsp)
    lea 1(%rdi), %rax; lea 2(%rdi), %rcx; lea 3(%rdi), %rdx
    movq %rdi, %xmm1; punpcklqdq %xmm1, %xmm1; movlhps %xmm1, %xmm0
    mov %edi, %esi; add %dil, %sil
    pushf; .cfi_adjust_cfa_offset 8; pop %r8; .cfi_adjust_cfa_offset -8
    mov %rdi, -8(%rsp)
carried:
    nop; xchg %eax, %esi; xchg %eax, %esi; nop; nop; nop
    mov -8(%rsp), %r10; pushf; .cfi_adjust_cfa_offset 8; pop %r9; .cfi_adjust_cfa_offset -8
    xor %r8, %r9; and $0x8d5, %r9
    add %rcx, %rax; add %rdx, %rax; add %r10, %rax; add -128(%rsp), %rax
    psrldq $8, %xmm1; movq %xmm1, %rcx; add %rcx, %rax
    psrldq $8, %xmm0; movq %xmm0, %rcx; add %rcx, %rax
    shl $32, %r9; add %r9, %rax
    ret
    .cfi_endproc
    .size carry, carried - carry; .size carried, . - carried
)");

static std::atomic<long> wrong, ticks, own_traps;
double scale = 0.1;

APART static void risky(long i) {
    if (i % 5000 == 0) throw std::runtime_error("thrown");
}

APART static void work(long i, const int *p) {
    risky(i); // @risky
    sink = p != nullptr;
}

static void tick(int) {
    ticks++;
}

static void count_trap(int, siginfo_t *info, void *) {
    own_traps += info->si_code == SI_USER;
}

static void busy(long rounds) {
    std::feclearexcept(FE_ALL_EXCEPT);
    std::fesetround(FE_UPWARD);
    long caught = 0;
    for (long i = 0; i < rounds; i++) {
        wrong += carry(i, 2.0) != 7 * i + 6;
        try {
            work(i, &grid[0][0]);
        } catch (const std::runtime_error &) {
            caught++;
        }
        if (i == rounds / 2) {
            pid_t child = fork();
            if (child == 0) _exit(carry(1, 2.0));
            int status = 0;
            while (waitpid(child, &status, 0) < 0) {}
            wrong += status != 13 << 8;
        }
    }
    wrong += caught != (rounds + 4999) / 5000 || std::fetestexcept(FE_ALL_EXCEPT) || std::fegetround() != FE_UPWARD;
}

APART static void finished() {
    sink = 0; // @finished
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "values")) values();
    if (!strcmp(mode, "pointers")) {
        for (long i = 1; i < 1000; i++) work(i, i == 300 ? nullptr : i == 600 ? (int *)0x7000000000 : &grid[0][0]);
    }
    if (!strcmp(mode, "busy") || !strcmp(mode, "wait")) {
        std::signal(SIGALRM, tick);
        struct sigaction action = {};
        action.sa_sigaction = count_trap, action.sa_flags = SA_SIGINFO;
        if (argc > 3) sigaction(SIGTRAP, &action, nullptr);
        const itimerval often = {{0, 2000}, {0, 2000}};
        setitimer(ITIMER_REAL, &often, nullptr);
        if (*mode == 'w') printf("ready 0 %d\n", getpid()), fflush(stdout);
        do {
            std::thread helpers[] = {std::thread(busy, 300000), std::thread(busy, 300000)};
            busy(300000);
            for (auto &helper : helpers) helper.join();
        } while (argc > 2 && access(argv[2], F_OK) != 0);
    }
    if (argc > 3) kill(getpid(), SIGTRAP), wrong += own_traps != 1;
    finished();
    puts(wrong ? "wrong" : "ok");
}
