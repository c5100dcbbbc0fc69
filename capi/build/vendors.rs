//! The names of other libraries that programs call. `docs/migrating.md` lists them.
//!
//! What Open MPI has in `shmem.h` is there. The rest is in `shmemx.h`, and a name that only respells one of
//! ours is a macro.

use crate::function::{Family, row};
use crate::types::fortran as f;
use crate::types::{AMO, BITS, FIXED, FIXED_SHORT, FIXED_UNSIGNED, MEM, OLD_AMO, OLD_INTEGER, RMA};

pub fn all() -> Vec<Family> {
    let extensions = [sandia(), open_mpi(), cray()].into_iter().flatten().map(Family::extension);
    caches().into_iter().chain(signed_bitwise()).chain(extensions).collect()
}

/// OpenSHMEM 1.5 dropped these. Every machine that we run on has coherent caches.
fn caches() -> Vec<Family> {
    let whole = ["clear_cache_inv", "set_cache_inv", "udcflush"];
    let lines = ["clear_cache_line_inv", "set_cache_line_inv", "udcflush_line"];
    let whole = whole.map(|name| row!("void shmem_{name}(void)" => "nothing()"));
    let lines = lines.map(|name| row!("void shmem_{name}(void *dest)" => "nothing()"));
    whole.into_iter().chain(lines).map(|row| row.in_fortran().deprecated()).collect()
}

fn signed_bitwise() -> Vec<Family> {
    let mut rows = Vec::new();
    for op in ["And", "Or", "Xor"] {
        let name = op.to_lowercase();
        let atomics = [
            row!("void shmem_#_atomic_{name}(T *dest, T value, int pe)"
                => "atomic_update::<T>(call, ctx, AmoOp::{op}, ARGS)"),
            row!("T shmem_#_atomic_fetch_{name}(T *dest, T value, int pe)"
                => "atomic::<T>(call, ctx, AmoOp::{op}, dest, value, ZERO, pe)"),
            row!("void shmem_#_atomic_fetch_{name}_nbi(T *fetch, T *dest, T value, int pe)"
                => "atomic_nbi::<T>(call, ctx, AmoOp::{op}, fetch, dest, value, ZERO, pe)"),
        ];
        rows.extend(atomics.map(|row| row.types(OLD_AMO).ctx()));
        rows.push(
            row!("int shmem_#_{name}_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce)"
                => "reduce::<T, op::{op}>(call, Over::Team(team), dest, source, nreduce)")
            .types(OLD_INTEGER),
        );
    }
    rows
}

fn sandia() -> Vec<Family> {
    let mut rows = vec![
        row!("double shmemx_wtime(void)" => "x::wtime()").in_fortran(),
        row!("char *shmemx_nodename(void)" => "x::nodename()"),
        row!("void shmemx_register_gettid(shmemx_gettid_t gettid_fn)" => "nothing()"),
        row!("void shmemx_pcontrol(int level, ...)").alias_of("shmem_pcontrol"),
    ];
    for verb in ["add", "set"] {
        let row = row!("void shmemx_signal_{verb}(uint64_t *sig_addr, uint64_t signal, int pe)");
        rows.push(row.alias_of(&format!("shmem_signal_{verb}")).ctx());
    }
    for verb in ["ibput", "ibget"] {
        for (name, tables) in [(format!("#_{verb}"), RMA), (format!("{verb}#"), BITS)] {
            let row = row!(
                "void shmemx_{name}(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, \
                 size_t nblocks, int pe)"
            );
            rows.push(row.types(tables).alias_of(&format!("shmem_{name}")).ctx());
        }
    }
    rows
}

fn open_mpi() -> Vec<Family> {
    const UPDATE: &str = "T *dest, T value, int pe";
    let mut rows = vec![
        row!("void *shmemx_malloc_with_hint(size_t size, long hints)" => "malloc_with_hints(call, ARGS)"),
    ];
    let mut respell = |row: Family, tables, target: &str| {
        rows.push(row.types(tables).alias_of(&format!("shmem_{target}")));
    };
    respell(row!("void shmemx_#_p({UPDATE})"), FIXED | FIXED_SHORT, "#_p");
    respell(row!("T shmemx_#_g(const T *source, int pe)"), FIXED | FIXED_SHORT, "#_g");
    respell(row!("T shmemx_#_fetch(const T *source, int pe)"), FIXED, "#_atomic_fetch");
    respell(row!("void shmemx_#_set({UPDATE})"), FIXED, "#_atomic_set");
    respell(row!("T shmemx_#_swap({UPDATE})"), FIXED, "#_atomic_swap");
    respell(row!("T shmemx_#_cswap(T *dest, T cond, T value, int pe)"), FIXED, "#_atomic_compare_swap");
    respell(row!("T shmemx_#_fadd({UPDATE})"), FIXED, "#_atomic_fetch_add");
    respell(row!("void shmemx_#_add({UPDATE})"), FIXED, "#_atomic_add");
    respell(row!("T shmemx_#_finc(T *dest, int pe)"), FIXED, "#_atomic_fetch_inc");
    respell(row!("void shmemx_#_inc(T *dest, int pe)"), FIXED, "#_atomic_inc");
    respell(row!("void shmemx_#_wait_until(T *ivar, int cmp, T cmp_value)"), FIXED, "#_wait_until");
    for op in ["and", "or", "xor"] {
        for (result, name) in [("void", format!("#_atomic_{op}")), ("T", format!("#_atomic_fetch_{op}"))] {
            respell(row!("{result} shmemx_{name}({UPDATE})"), FIXED | FIXED_UNSIGNED, &name);
        }
    }
    for prefix in ["shmemx", "shmem"] {
        respell(row!("void {prefix}_#_wait(T *ivar, T cmp_value)"), FIXED, "%_wait");
        for op in ["and", "or", "xor", "max", "min", "sum", "prod"] {
            let row = row!(
                "void {prefix}_#_{op}_to_all(T *dest, const T *source, int nreduce, int PE_start, \
                 int logPE_stride, int PE_size, T *pWrk, long *pSync)"
            );
            respell(row, FIXED | FIXED_SHORT, &format!("%_{op}_to_all"));
        }
    }
    rows
}

/// Cray's libraries have each of these under both prefixes.
fn cray() -> Vec<Family> {
    // Some versions take a transfer handle in the place of `...`, and none of them uses it.
    let both = |prefix: &str| {
        let mut rows = vec![
            row!("int {prefix}_local_npes(void)" => "team_n_pes(call, TeamHandle::SHARED)"),
            row!("void *{prefix}_local_ptr(const void *dest, size_t size, int pe)" => "x::local_ptr(call, ARGS)"),
            row!("void {prefix}_wait_nb(void *handle)" => "quiet(call, ctx)"),
            row!("void {prefix}_thread_register(void)" => "nothing()"),
            row!("void {prefix}_thread_unregister(void)" => "nothing()"),
            row!("void {prefix}_thread_fence(void)" => "fence(call, ctx)"),
            row!("void {prefix}_thread_quiet(void)" => "quiet(call, ctx)"),
        ];
        for verb in ["put", "get"] {
            rows.push(
                row!("void {prefix}_#_{verb}_nb(T *dest, const T *source, size_t nelems, int pe, ...)"
                    => "{verb}::<T>(call, ctx, ARGS, Mode::Nbi)")
                .types(RMA)
                .also(&format!("{prefix}_{verb}#_nb"), BITS | MEM)
                .fortran(&format!("{prefix}_#_{verb}_nb"), f::TYPED | f::CHARACTER)
                .fortran(&format!("{prefix}_{verb}#_nb"), f::SIZED | MEM),
            );
        }
        for (name, params, args) in [
            ("swap", "T value, ", "Swap, fetch, dest, value, ZERO"),
            ("cswap", "T cond, T value, ", "CompareSwap, fetch, dest, value, cond"),
            ("fadd", "T value, ", "Add, fetch, dest, value, ZERO"),
            ("finc", "", "Add, fetch, dest, ONE, ZERO"),
        ] {
            let row = row!("void {prefix}_#_{name}_nb(T *fetch, T *dest, {params}int pe, ...)"
                => "atomic_nbi::<T>(call, ctx, AmoOp::{args}, pe)");
            rows.push(row.types(AMO));
        }
        for (name, params, operand) in [("add", "T value, ", "value"), ("inc", "", "ONE")] {
            let row = row!("void {prefix}_#_{name}_nb(T *dest, {params}int pe, ...)"
                => "atomic_update::<T>(call, ctx, AmoOp::Add, dest, {operand}, pe)");
            rows.push(row.types(AMO));
        }
        rows
    };
    let mut rows = both("shmemx");
    rows.extend(both("shmem").into_iter().map(Family::alias_of_extension));
    rows.extend([
        row!("int shmemx_init_thread(int requested)"),
        row!("void shmemx_local_complete(void)" => "quiet(call, ctx)"),
        row!("void shmemx_#_put_signal(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, \
              uint64_t signal, int pe)"
            => "put_signal::<T>(call, ctx, dest, source, nelems, sig_addr, signal, \
                constants::SHMEM_SIGNAL_SET, pe, Mode::Blocking)")
        .types(RMA)
        .also("shmemx_put#_signal", BITS | MEM),
    ]);
    rows
}
