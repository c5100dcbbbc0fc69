! Calls every routine of the Fortran interface, on up to 8 PEs. The files are numbered in the order of their modules.
program suite
    use arithmetic
    use transfers
    implicit none
    integer :: shmem_my_pe, shmem_n_pes

    call shmem_init()
    me = shmem_my_pe()
    npes = shmem_n_pes()
    left = mod(me + npes - 1, npes)
    right = mod(me + 1, npes)

    call blocking()
    call non_blocking()
    call as_on_a_cray()
    call with_strides()
    call collectives()
    call reductions()
    call quadruple_precision()
    call atomics_int4()
    call atomics_int8()
    call atomics_real4()
    call atomics_real8()
    call default_integers()
    call locks()
    call heap()
    call queries()
    print '(a, i0, a)', 'PE ', me, ' passed'
    call shmem_finalize()

contains

    subroutine default_integers()
        integer :: shmem_swap
        integer, save :: words(2) = [0, 7]

        call check(shmem_swap(words(1), -1, right) == 0, 'shmem_swap')
        call shmem_wait(words(1), 0)
        call shmem_wait_until(words(1), SHMEM_CMP_LT, 0)
        call check(all(words == [-1, 7]), 'shmem_wait')
        if (mod(me, 2) == 0) call shmem_barrier(0, 1, (npes + 1) / 2, sync)
    end subroutine

    ! Two default integers side by side are two locks, and the words around them are not touched.
    subroutine locks()
        integer :: shmem_test_lock
        integer, save :: words(4) = [-1, 0, 0, -1], total(1) = 0
        integer :: turn, seen(1)
        external :: shmem_integer_get, shmem_integer_put

        do turn = 1, 20
            call shmem_set_lock(words(2 + mod(turn, 2)))
            if (mod(turn, 2) == 0) then
                do while (shmem_test_lock(words(3)) /= 0)
                end do
            end if
            call shmem_integer_get(seen, total, 1, 0)
            call shmem_integer_put(total, seen + 1, 1, 0)
            if (mod(turn, 2) == 0) call shmem_clear_lock(words(2))
            call shmem_clear_lock(words(3))
        end do
        call shmem_barrier_all()
        call check(me /= 0 .or. total(1) == 20 * npes, 'exclusion')
        call check(all(words == [-1, 0, 0, -1]), 'the words of free locks')
    end subroutine

    subroutine heap()
        integer :: block(*), other(*), code
        pointer (address, block), (other_address, other)
        integer(8) :: wrong

        call shpalloc(address, 0, code, 0)
        call check(code == -1, 'a length of 0')
        call shpalloc(address, huge(0), code, 0)
        call check(code == -2, 'a full heap')
        call shpalloc(address, 100, code, 1)
        call check(code == 0, 'shpalloc')
        call shmem_int4_set(block(100), me, right)
        call shpclmove(address, 200, code, 1)
        call check(code == 0 .and. block(100) == left, 'growing in place')
        call shpalloc(other_address, 1, code, 1)
        call shpclmove(address, 100000, code, 1)
        call check(code == 1 .and. block(100) == left, 'moving')
        call shpclmove(address, -1, code, 0)
        call check(code == -1, 'a negative length')
        call shpclmove(address, huge(0), code, 0)
        call check(code == -2 .and. block(100) == left, 'a refused move')

        wrong = loc(code)
        call shpdeallc(wrong, code, 0)
        call check(code == -3, 'an address outside the heap')
        wrong = address + 4
        call shpclmove(wrong, 1, code, 0)
        call check(code == -5, 'an address inside a block')
        call shpdeallc(address, code, 1)
        call check(code == 0, 'shpdeallc')
        call shpdeallc(address, code, 0)
        call check(code == -4, 'a second free')
    end subroutine

    subroutine queries()
        double precision :: shmemx_wtime, before
        character(SHMEM_MAX_NAME_LEN) :: name
        character(3) :: short(2)
        integer :: major, minor

        before = shmemx_wtime()
        name = repeat('?', len(name))
        short = '???'
        call shmem_info_get_name(name)
        call shmem_info_get_name(short(1))
        call check(name == SHMEM_VENDOR_STRING .and. all(short == [name(:3), '???']), 'the name')
        call shmem_info_get_version(major, minor)
        call check(major == SHMEM_MAJOR_VERSION .and. minor == SHMEM_MINOR_VERSION, 'the version')
        call check(shmemx_wtime() >= before .and. before > 0, 'the clock')
    end subroutine
end program
