//! Every function of the standard, one row for each family. [`Family`] explains the notation.
//!
//! An extension is one more row whose name begins with `shmemx_`: it is declared in `shmemx.h`, and has a
//! `pshmemx_` twin.

use crate::function::{Family, row};
use crate::types::fortran as f;
use crate::types::{
    AMO, BITS, BITWISE_AMO, BITWISE_REDUCE, COMPLEX, FLOAT_AMO, MEM, NEW_AMO, OLD_AMO, OLD_INTEGER, REAL,
    RMA, SHORT, Tables, WORDS,
};

const SET: &str = "int PE_start, int logPE_stride, int PE_size";
const OVER_SET: &str = "Over::Set { start: pe_start, log_stride: logpe_stride, size: pe_size, sync: psync }";

pub fn all() -> Vec<Family> {
    [setup(), memory(), teams(), contexts(), rma(), atomics(), signals(), waits(), collectives(), ordering()]
        .into_iter()
        .flatten()
        .collect()
}

fn setup() -> Vec<Family> {
    vec![
        row!("void shmem_init(void)").in_fortran(),
        row!("int shmem_init_thread(int requested, int *provided)"),
        row!("void shmem_query_initialized(int *initialized)"),
        row!("void shmem_query_thread(int *provided)"),
        row!("void shmem_finalize(void)").in_fortran(),
        row!("void shmem_global_exit(int status)").in_fortran().noreturn(),
        row!("int shmem_my_pe(void)").in_fortran().fortran("my_pe", 0),
        row!("int shmem_n_pes(void)").in_fortran().fortran("num_pes", 0),
        // `include/typed.fh.in` needs a second name for these three.
        row!("int shmem_pe_accessible(int pe)").in_fortran().fortran("shmemx_pe_accessible", 0),
        row!("int shmem_addr_accessible(const void *addr, int pe)")
            .in_fortran()
            .fortran("shmemx_addr_accessible", 0),
        row!("void *shmem_ptr(const void *dest, int pe)").in_fortran().fortran("shmemx_ptr", 0),
        row!("void shmem_info_get_version(int *major, int *minor)").in_fortran(),
        row!("void shmem_info_get_name(char *name)"),
        row!("void shmem_pcontrol(int level, ...)"),
        row!("void start_pes(int npes)").in_fortran().deprecated(),
        row!("int _my_pe(void)" => "my_pe(call)").deprecated(),
        row!("int _num_pes(void)" => "n_pes(call)").deprecated(),
    ]
}

fn memory() -> Vec<Family> {
    vec![
        row!("void *shmem_malloc(size_t size)"),
        row!("void *shmem_malloc_with_hints(size_t size, long hints)"),
        row!("void *shmem_calloc(size_t count, size_t size)"),
        row!("void *shmem_align(size_t alignment, size_t size)"),
        row!("void *shmem_realloc(void *ptr, size_t size)"),
        row!("void shmem_free(void *ptr)"),
        row!("void *shmalloc(size_t size)" => "malloc(call, ARGS)").deprecated(),
        row!("void *shmemalign(size_t alignment, size_t size)" => "align(call, ARGS)").deprecated(),
        row!("void *shrealloc(void *ptr, size_t size)" => "realloc(call, ARGS)").deprecated(),
        row!("void shfree(void *ptr)" => "free(call, ARGS)").deprecated(),
    ]
}

fn teams() -> Vec<Family> {
    vec![
        row!("int shmem_team_my_pe(shmem_team_t team)"),
        row!("int shmem_team_n_pes(shmem_team_t team)"),
        row!("int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config)"),
        row!("int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)"),
        row!("void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe)"),
        row!(
            "int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, \
             const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)"
        ),
        row!(
            "int shmem_team_split_2d(shmem_team_t parent_team, int xrange, \
             const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, \
             const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)"
        ),
        row!("void shmem_team_destroy(shmem_team_t team)"),
    ]
}

fn contexts() -> Vec<Family> {
    vec![
        row!("int shmem_ctx_create(long options, shmem_ctx_t *ctx)"),
        row!("int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)"),
        row!("void shmem_ctx_destroy(shmem_ctx_t ctx)"),
        row!("int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)"),
        row!(
            "void shmem_ctx_session_start(shmem_ctx_t ctx, long options, \
             const shmem_ctx_session_config_t *config, long config_mask)"
        ),
        row!("void shmem_ctx_session_stop(shmem_ctx_t ctx)"),
    ]
}

fn rma() -> Vec<Family> {
    let mut rows = vec![
        row!("void shmem_#_p(T *dest, T value, int pe)" => "p::<T>(call, ctx, ARGS)"),
        row!("T shmem_#_g(const T *source, int pe)" => "g::<T>(call, ctx, ARGS)"),
    ];
    for (nbi, mode) in [("", "Blocking"), ("_nbi", "Nbi")] {
        for verb in ["put", "get"] {
            rows.push(
                row!("void shmem_#_{verb}{nbi}(T *dest, const T *source, size_t nelems, int pe)"
                    => "{verb}::<T>(call, ctx, ARGS, Mode::{mode})")
                .also(&format!("shmem_{verb}#{nbi}"), BITS | MEM)
                .fortran(&format!("shmem_#_{verb}{nbi}"), f::TYPED | f::CHARACTER)
                .fortran(&format!("shmem_{verb}#{nbi}"), f::SIZED | MEM),
            );
        }
        rows.push(
            row!("void shmem_#_put_signal{nbi}(T *dest, const T *source, size_t nelems, \
                  uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)"
                => "put_signal::<T>(call, ctx, ARGS, Mode::{mode})")
            .also(&format!("shmem_put#_signal{nbi}"), BITS | MEM),
        );
    }
    for (kind, counts) in [("i", "size_t nelems"), ("ib", "size_t bsize, size_t nblocks")] {
        for verb in ["put", "get"] {
            let row =
                row!("void shmem_#_{kind}{verb}(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, \
                      {counts}, int pe)"
                    => "{kind}{verb}::<T>(call, ctx, ARGS)")
                .also(&format!("shmem_{kind}{verb}#"), BITS);
            rows.push(match kind {
                "i" => row
                    .fortran(&format!("shmem_#_i{verb}"), f::TYPED)
                    .fortran(&format!("shmem_i{verb}#"), f::SIZED),
                _ => row,
            });
        }
    }
    rows.into_iter().map(|row| row.types(RMA).ctx()).collect()
}

fn atomics() -> Vec<Family> {
    const VALUE: &str = "T *dest, T value";
    const EXTENDED: Tables = AMO | FLOAT_AMO;
    /// The name, its deprecated form, the types, the parameters, and the arguments that follow `AmoOp::`.
    type AmoRow = (&'static str, Option<&'static str>, Tables, &'static str, &'static str);
    const FETCHING: &[AmoRow] = &[
        ("fetch", Some("fetch"), EXTENDED, "const T *source", "Fetch, source, ZERO, ZERO"),
        ("swap", Some("swap"), EXTENDED, VALUE, "Swap, dest, value, ZERO"),
        ("compare_swap", Some("cswap"), AMO, "T *dest, T cond, T value", "CompareSwap, dest, value, cond"),
        ("fetch_inc", Some("finc"), AMO, "T *dest", "Add, dest, ONE, ZERO"),
        ("fetch_add", Some("fadd"), AMO, VALUE, "Add, dest, value, ZERO"),
        ("fetch_and", None, BITWISE_AMO, VALUE, "And, dest, value, ZERO"),
        ("fetch_or", None, BITWISE_AMO, VALUE, "Or, dest, value, ZERO"),
        ("fetch_xor", None, BITWISE_AMO, VALUE, "Xor, dest, value, ZERO"),
    ];
    const UPDATING: &[AmoRow] = &[
        ("set", Some("set"), EXTENDED, VALUE, "Set, dest, value"),
        ("inc", Some("inc"), AMO, "T *dest", "Add, dest, ONE"),
        ("add", Some("add"), AMO, VALUE, "Add, dest, value"),
        ("and", None, BITWISE_AMO, VALUE, "And, dest, value"),
        ("or", None, BITWISE_AMO, VALUE, "Or, dest, value"),
        ("xor", None, BITWISE_AMO, VALUE, "Xor, dest, value"),
    ];

    let mut rows = Vec::new();
    for (amos, result, callee) in [(FETCHING, "T", "atomic"), (UPDATING, "void", "atomic_update")] {
        for &(name, old_name, tables, params, args) in amos {
            let blocking = |name: &str| -> Family {
                row!("{result} shmem_#_{name}({params}, int pe)" => "{callee}::<T>(call, ctx, AmoOp::{args}, pe)")
            };
            rows.push(blocking(&format!("atomic_{name}")).types(tables).ctx());
            if let Some(old_name) = old_name {
                let kinds = if tables == EXTENDED { f::INT | f::REAL } else { f::INT };
                let old = blocking(old_name).types(OLD_AMO | (tables & FLOAT_AMO)).deprecated();
                let old = old.fortran(&format!("shmem_#_{old_name}"), kinds);
                rows.push(if name == "swap" { old.fortran("shmem_swap", f::DEFAULT_INTEGER) } else { old });
                rows.push(
                    blocking(old_name)
                        .types(NEW_AMO)
                        .alias_of(&format!("shmem_#_atomic_{name}"))
                        .deprecated(),
                );
            }
        }
    }
    for &(name, _, tables, params, args) in FETCHING {
        let (op, args) = args.split_once(", ").expect("an operation, then its arguments");
        rows.push(
            row!("void shmem_#_atomic_{name}_nbi(T *fetch, {params}, int pe)"
                => "atomic_nbi::<T>(call, ctx, AmoOp::{op}, fetch, {args}, pe)")
            .types(tables)
            .ctx(),
        );
    }
    rows
}

fn signals() -> Vec<Family> {
    vec![
        row!("void shmem_signal_set(uint64_t *sig_addr, uint64_t signal, int pe)"
            => "signal_update(call, ctx, sig_addr, signal, AmoOp::Set, pe)")
        .ctx(),
        row!("void shmem_signal_add(uint64_t *sig_addr, uint64_t signal, int pe)"
            => "signal_update(call, ctx, sig_addr, signal, AmoOp::Add, pe)")
        .ctx(),
        row!("uint64_t shmem_signal_fetch(const uint64_t *sig_addr)"),
        row!("uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)")
            .takes_volatile(),
    ]
}

fn waits() -> Vec<Family> {
    let mut rows = vec![
        row!("void shmem_#_wait(T *ivar, T cmp_value)"
            => "wait_until::<T>(call, ivar, constants::SHMEM_CMP_NE, cmp_value)")
        .types(OLD_INTEGER)
        .fortran("shmem_#_wait", f::INT)
        .fortran("shmem_wait", f::DEFAULT_INTEGER)
        .no_generic()
        .takes_volatile()
        .deprecated(),
        row!("void shmem_wait(long *ivar, long cmp_value)"
            => "wait_until::<c_long>(call, ivar, constants::SHMEM_CMP_NE, cmp_value)")
        .takes_volatile()
        .deprecated(),
        // Not marked deprecated: in C++ it is also what the current generic means for `long`.
        row!("void shmem_wait_until(long *ivar, int cmp, long cmp_value)" => "wait_until::<c_long>(call, ARGS)"),
    ];
    for (verb, result) in [("wait_until", "void"), ("test", "int")] {
        let scalar = || {
            row!("{result} shmem_#_{verb}(T *ivar, int cmp, T cmp_value)" => "{verb}::<T>(call, ARGS)")
                .takes_volatile()
        };
        let current = match verb {
            "test" => scalar(),
            _ => {
                scalar().fortran("shmem_#_wait_until", f::INT).fortran("shmem_wait_until", f::DEFAULT_INTEGER)
            }
        };
        rows.extend([current.types(AMO), scalar().types(SHORT).deprecated()]);
        for (which, result, param, arg) in [
            ("all", result, "", ""),
            ("any", "size_t", "", ""),
            ("some", "size_t", "size_t *indices, ", "indices, "),
        ] {
            for (vector, operand, values) in [
                ("", "T cmp_value", "One(cmp_value)"),
                ("_vector", "const T *cmp_values", "Each(cmp_values)"),
            ] {
                let name = format!("#_{verb}_{which}{vector}");
                let many = |prefix| {
                    row!("{result} {prefix}_{name}(T *ivars, size_t nelems, {param}const int *status, \
                          int cmp, {operand})"
                        => "{verb}_{which}::<T>(call, ivars, nelems, {arg}status, cmp, Values::{values})")
                };
                rows.extend([
                    many("shmem").types(AMO),
                    many("shmemx").types(SHORT).no_generic(),
                    many("shmem").types(SHORT).alias_of(&format!("shmemx_{name}")),
                ]);
            }
        }
    }
    rows
}

fn collectives() -> Vec<Family> {
    let mut rows = vec![
        row!("void shmem_barrier_all(void)").in_fortran(),
        row!("void shmem_sync_all(void)"),
        row!("int shmem_team_sync(shmem_team_t team)" => "sync(call, Over::Team(team))"),
        row!("void shmem_sync({SET}, long *pSync)" => "sync(call, {OVER_SET})").deprecated(),
        row!("void shmem_barrier({SET}, long *pSync)" => "barrier(call, {OVER_SET})")
            .in_fortran()
            .deprecated(),
    ];
    for (name, params, args) in [
        ("broadcast", "size_t nelems, int PE_root", "nelems, pe_root"),
        ("collect", "size_t nelems", "nelems"),
        ("fcollect", "size_t nelems", "nelems"),
        ("alltoall", "size_t nelems", "nelems"),
        ("alltoalls", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", "dst, sst, nelems"),
    ] {
        rows.extend([
            row!("int shmem_#_{name}(shmem_team_t team, T *dest, const T *source, {params})"
                => "{name}::<T>(call, Over::Team(team), dest, source, {args})")
            .types(RMA)
            .also(&format!("shmem_{name}#"), MEM),
            row!("void shmem_{name}#(T *dest, const T *source, {params}, {SET}, long *pSync)"
                => "{name}::<T>(call, {OVER_SET}, dest, source, {args})")
            .types(WORDS)
            .fortran(
                &format!("shmem_{name}#"),
                if name.starts_with("alltoall") { WORDS } else { WORDS | f::BYTES },
            )
            .deprecated(),
        ]);
    }
    for (op, tables, old_tables, kinds) in [
        ("And", BITWISE_REDUCE, OLD_INTEGER, f::INT),
        ("Or", BITWISE_REDUCE, OLD_INTEGER, f::INT),
        ("Xor", BITWISE_REDUCE, OLD_INTEGER, f::INT),
        ("Max", RMA, OLD_INTEGER | REAL, f::INT | f::REAL | f::QUAD),
        ("Min", RMA, OLD_INTEGER | REAL, f::INT | f::REAL | f::QUAD),
        ("Sum", RMA | COMPLEX, OLD_INTEGER | REAL | COMPLEX, f::INT | f::REAL | f::QUAD | f::COMP),
        ("Prod", RMA | COMPLEX, OLD_INTEGER | REAL | COMPLEX, f::INT | f::REAL | f::QUAD | f::COMP),
    ] {
        let name = op.to_lowercase();
        rows.extend([
            row!("int shmem_#_{name}_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce)"
                => "reduce::<T, op::{op}>(call, Over::Team(team), dest, source, nreduce)")
            .types(tables),
            row!("void shmem_#_{name}_to_all(T *dest, const T *source, int nreduce, {SET}, T *pWrk, long *pSync)"
                => "reduce::<T, op::{op}>(call, {OVER_SET}, dest, source, calls::count(call, nreduce))")
            .types(old_tables)
.fortran(&format!("shmem_#_{name}_to_all"), kinds)
            .no_generic()
            .deprecated(),
        ]);
    }
    for name in ["sum_inscan", "sum_exscan"] {
        rows.push(
            row!("int shmem_#_{name}(shmem_team_t team, T *dest, const T *source, size_t nelems)"
                => "{name}::<T>(call, Over::Team(team), dest, source, nelems)")
            .types(RMA | COMPLEX),
        );
    }
    rows
}

fn ordering() -> Vec<Family> {
    vec![
        row!("void shmem_fence(void)" => "fence(call, ctx)").in_fortran().ctx(),
        row!("void shmem_quiet(void)" => "quiet(call, ctx)").in_fortran().ctx(),
        row!("void shmem_pe_quiet(const int *target_pes, size_t npes)" => "pe_quiet(call, ctx, ARGS)").ctx(),
        row!("void shmem_set_lock(long *lock)").takes_volatile(),
        row!("int shmem_test_lock(long *lock)").takes_volatile(),
        row!("void shmem_clear_lock(long *lock)").takes_volatile(),
    ]
}
