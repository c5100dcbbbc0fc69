! Every reduction and atomic.
module arithmetic
    use job
    implicit none
    integer, allocatable :: values(:)

contains

    subroutine reductions()
        external :: shmem_int4_sum_to_all, shmem_int4_prod_to_all, shmem_int4_max_to_all, shmem_int4_min_to_all
        external :: shmem_int4_and_to_all, shmem_int4_or_to_all, shmem_int4_xor_to_all, shmem_int8_sum_to_all
        external :: shmem_int8_prod_to_all, shmem_int8_max_to_all, shmem_int8_min_to_all, shmem_int8_and_to_all
        external :: shmem_int8_or_to_all, shmem_int8_xor_to_all, shmem_real4_sum_to_all, shmem_real4_prod_to_all
        external :: shmem_real4_max_to_all, shmem_real4_min_to_all, shmem_real8_sum_to_all, shmem_real8_prod_to_all
        external :: shmem_real8_max_to_all, shmem_real8_min_to_all, shmem_real16_sum_to_all
        external :: shmem_real16_prod_to_all, shmem_real16_max_to_all, shmem_real16_min_to_all
        external :: shmem_comp4_sum_to_all, shmem_comp4_prod_to_all, shmem_comp8_sum_to_all, shmem_comp8_prod_to_all
        integer :: pe

        values = [(2 * pe + 3, pe=0, npes - 1)]
        call reduce_int4(shmem_int4_sum_to_all, sum(values))
        call reduce_int4(shmem_int4_prod_to_all, product(values))
        call reduce_int4(shmem_int4_max_to_all, maxval(values))
        call reduce_int4(shmem_int4_min_to_all, minval(values))
        call reduce_int4(shmem_int4_and_to_all, iall(values))
        call reduce_int4(shmem_int4_or_to_all, iany(values))
        call reduce_int4(shmem_int4_xor_to_all, iparity(values))
        call reduce_int8(shmem_int8_sum_to_all, sum(values))
        call reduce_int8(shmem_int8_prod_to_all, product(values))
        call reduce_int8(shmem_int8_max_to_all, maxval(values))
        call reduce_int8(shmem_int8_min_to_all, minval(values))
        call reduce_int8(shmem_int8_and_to_all, iall(values))
        call reduce_int8(shmem_int8_or_to_all, iany(values))
        call reduce_int8(shmem_int8_xor_to_all, iparity(values))
        call reduce_real4(shmem_real4_sum_to_all, sum(values))
        call reduce_real4(shmem_real4_prod_to_all, product(values))
        call reduce_real4(shmem_real4_max_to_all, maxval(values))
        call reduce_real4(shmem_real4_min_to_all, minval(values))
        call reduce_real8(shmem_real8_sum_to_all, sum(values))
        call reduce_real8(shmem_real8_prod_to_all, product(values))
        call reduce_real8(shmem_real8_max_to_all, maxval(values))
        call reduce_real8(shmem_real8_min_to_all, minval(values))
        call reduce_real16(shmem_real16_sum_to_all, sum(values))
        call reduce_real16(shmem_real16_prod_to_all, product(values))
        call reduce_real16(shmem_real16_max_to_all, maxval(values))
        call reduce_real16(shmem_real16_min_to_all, minval(values))
        call reduce_comp4(shmem_comp4_sum_to_all, sum(cmplx(values, 1, 8)))
        call reduce_comp4(shmem_comp4_prod_to_all, product(cmplx(values, 1, 8)))
        call reduce_comp8(shmem_comp8_sum_to_all, sum(cmplx(values, 1, 8)))
        call reduce_comp8(shmem_comp8_prod_to_all, product(cmplx(values, 1, 8)))
    end subroutine

    ! Neither a double nor x86's long double holds these bits.
    subroutine quadruple_precision()
        real(16), save :: dest(1), source(1), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)
        external :: shmem_real16_sum_to_all

        source = 1 + 2.0_16**(-100)
        call shmem_real16_sum_to_all(dest, source, 1, 0, 0, npes, work, sync)
        call check(abs(dest(1) - npes * source(1)) <= 0, 'quadruple precision')
    end subroutine

    subroutine reduce_int4(routine, expected)
        external :: routine
        integer, intent(in) :: expected
        integer(4), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = values(me + 1)
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of int4')
    end subroutine

    subroutine reduce_int8(routine, expected)
        external :: routine
        integer, intent(in) :: expected
        integer(8), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = values(me + 1)
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of int8')
    end subroutine

    subroutine reduce_real4(routine, expected)
        external :: routine
        integer, intent(in) :: expected
        real(4), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = real(values(me + 1))
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of real4')
    end subroutine

    subroutine reduce_real8(routine, expected)
        external :: routine
        integer, intent(in) :: expected
        real(8), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = real(values(me + 1))
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of real8')
    end subroutine

    subroutine reduce_real16(routine, expected)
        external :: routine
        integer, intent(in) :: expected
        real(16), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = real(values(me + 1))
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of real16')
    end subroutine

    subroutine reduce_comp4(routine, expected)
        external :: routine
        complex(8), intent(in) :: expected
        complex(4), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = cmplx(values(me + 1), 1, 4)
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of comp4')
    end subroutine

    subroutine reduce_comp8(routine, expected)
        external :: routine
        complex(8), intent(in) :: expected
        complex(8), save :: dest(3), source(3), work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)

        source = cmplx(values(me + 1), 1, 4)
        dest = 0
        call routine(dest, source, 2, 0, 0, npes, work, sync)
        call check(all(abs(dest - [expected, expected, 0 * expected]) <= 0), 'a reduction of comp8')
    end subroutine

    subroutine atomics_int4()
        integer(4) :: shmem_int4_fetch, shmem_int4_swap, shmem_int4_cswap, shmem_int4_fadd, shmem_int4_finc
        integer(4), parameter :: big = huge(big) - 99
        integer(4), save :: words(3) = 0

        call shmem_int4_set(words(2), big, right)
        call shmem_int4_wait(words(2), 0_4)
        call shmem_barrier_all()
        call check(shmem_int4_fetch(words(2), right) == big, 'fetch')
        call check(shmem_int4_fadd(words(2), 5_4, right) == big, 'fadd')
        call check(shmem_int4_finc(words(2), right) == big + 5, 'finc')
        call check(shmem_int4_cswap(words(2), big, 1_4, right) == big + 6, 'a cswap that fails')
        call check(shmem_int4_cswap(words(2), big + 6, -big, right) == big + 6, 'cswap')
        call check(shmem_int4_swap(words(2), -9_4, right) == -big, 'swap')
        call shmem_barrier_all()
        call shmem_int4_add(words(2), 10_4, right)
        call shmem_int4_inc(words(2), right)
        call shmem_int4_wait_until(words(2), SHMEM_CMP_GE, 2_4)
        call check(all(words == [0, 2, 0]), 'add and inc')
    end subroutine

    subroutine atomics_int8()
        integer(8) :: shmem_int8_fetch, shmem_int8_swap, shmem_int8_cswap, shmem_int8_fadd, shmem_int8_finc
        integer(8), parameter :: big = huge(big) - 99
        integer(8), save :: words(3) = 0

        call shmem_int8_set(words(2), big, right)
        call shmem_int8_wait(words(2), 0_8)
        call shmem_barrier_all()
        call check(shmem_int8_fetch(words(2), right) == big, 'fetch')
        call check(shmem_int8_fadd(words(2), 5_8, right) == big, 'fadd')
        call check(shmem_int8_finc(words(2), right) == big + 5, 'finc')
        call check(shmem_int8_cswap(words(2), big, 1_8, right) == big + 6, 'a cswap that fails')
        call check(shmem_int8_cswap(words(2), big + 6, -big, right) == big + 6, 'cswap')
        call check(shmem_int8_swap(words(2), -9_8, right) == -big, 'swap')
        call shmem_barrier_all()
        call shmem_int8_add(words(2), 10_8, right)
        call shmem_int8_inc(words(2), right)
        call shmem_int8_wait_until(words(2), SHMEM_CMP_GE, 2_8)
        call check(all(words == [0, 2, 0]), 'add and inc')
    end subroutine

    subroutine atomics_real4()
        real(4) :: shmem_real4_fetch, shmem_real4_swap
        real(4), parameter :: third = 1 / 3.0_4
        real(4), save :: word

        call shmem_real4_set(word, third, right)
        call shmem_barrier_all()
        call check(abs(shmem_real4_swap(word, -third, right) - third) <= 0, 'a swap of reals')
        call check(abs(shmem_real4_fetch(word, right) + third) <= 0, 'a fetch of reals')
    end subroutine

    subroutine atomics_real8()
        real(8) :: shmem_real8_fetch, shmem_real8_swap
        real(8), parameter :: third = 1 / 3.0_8
        real(8), save :: word

        call shmem_real8_set(word, third, right)
        call shmem_barrier_all()
        call check(abs(shmem_real8_swap(word, -third, right) - third) <= 0, 'a swap of reals')
        call check(abs(shmem_real8_fetch(word, right) + third) <= 0, 'a fetch of reals')
    end subroutine
end module
