! Every routine that moves data, each on bytes, so that a wrong size of element shows.
module transfers
    use job
    implicit none
    integer, parameter :: room = 1024
    integer(1) :: there(room), source(room)

contains

    subroutine blocking()
        external :: shmem_character_put, shmem_character_get, shmem_complex_put, shmem_complex_get
        external :: shmem_double_put, shmem_double_get, shmem_integer_put, shmem_integer_get, shmem_logical_put
        external :: shmem_logical_get, shmem_real_put, shmem_real_get, shmem_put4, shmem_get4, shmem_put8
        external :: shmem_get8, shmem_put32, shmem_get32, shmem_put64, shmem_get64, shmem_put128, shmem_get128
        external :: shmem_putmem, shmem_getmem

        call contiguous(shmem_character_put, shmem_character_get, 1)
        call contiguous(shmem_complex_put, shmem_complex_get, 8)
        call contiguous(shmem_double_put, shmem_double_get, 8)
        call contiguous(shmem_integer_put, shmem_integer_get, 4)
        call contiguous(shmem_logical_put, shmem_logical_get, 4)
        call contiguous(shmem_real_put, shmem_real_get, 4)
        call contiguous(shmem_put4, shmem_get4, 4)
        call contiguous(shmem_put8, shmem_get8, 8)
        call contiguous(shmem_put32, shmem_get32, 4)
        call contiguous(shmem_put64, shmem_get64, 8)
        call contiguous(shmem_put128, shmem_get128, 16)
        call contiguous(shmem_putmem, shmem_getmem, 1)
    end subroutine

    subroutine non_blocking()
        external :: shmem_character_put_nbi, shmem_character_get_nbi, shmem_complex_put_nbi, shmem_complex_get_nbi
        external :: shmem_double_put_nbi, shmem_double_get_nbi, shmem_integer_put_nbi, shmem_integer_get_nbi
        external :: shmem_logical_put_nbi, shmem_logical_get_nbi, shmem_real_put_nbi, shmem_real_get_nbi
        external :: shmem_put4_nbi, shmem_get4_nbi, shmem_put8_nbi, shmem_get8_nbi, shmem_put32_nbi
        external :: shmem_get32_nbi, shmem_put64_nbi, shmem_get64_nbi, shmem_put128_nbi, shmem_get128_nbi
        external :: shmem_putmem_nbi, shmem_getmem_nbi

        call contiguous(shmem_character_put_nbi, shmem_character_get_nbi, 1)
        call contiguous(shmem_complex_put_nbi, shmem_complex_get_nbi, 8)
        call contiguous(shmem_double_put_nbi, shmem_double_get_nbi, 8)
        call contiguous(shmem_integer_put_nbi, shmem_integer_get_nbi, 4)
        call contiguous(shmem_logical_put_nbi, shmem_logical_get_nbi, 4)
        call contiguous(shmem_real_put_nbi, shmem_real_get_nbi, 4)
        call contiguous(shmem_put4_nbi, shmem_get4_nbi, 4)
        call contiguous(shmem_put8_nbi, shmem_get8_nbi, 8)
        call contiguous(shmem_put32_nbi, shmem_get32_nbi, 4)
        call contiguous(shmem_put64_nbi, shmem_get64_nbi, 8)
        call contiguous(shmem_put128_nbi, shmem_get128_nbi, 16)
        call contiguous(shmem_putmem_nbi, shmem_getmem_nbi, 1)
    end subroutine

    subroutine as_on_a_cray()
        external :: shmem_character_put_nb, shmem_character_get_nb, shmem_complex_put_nb, shmem_complex_get_nb
        external :: shmem_double_put_nb, shmem_double_get_nb, shmem_integer_put_nb, shmem_integer_get_nb
        external :: shmem_logical_put_nb, shmem_logical_get_nb, shmem_real_put_nb, shmem_real_get_nb, shmem_put4_nb
        external :: shmem_get4_nb, shmem_put8_nb, shmem_get8_nb, shmem_put32_nb, shmem_get32_nb, shmem_put64_nb
        external :: shmem_get64_nb, shmem_put128_nb, shmem_get128_nb, shmem_putmem_nb, shmem_getmem_nb
        external :: shmemx_character_put_nb, shmemx_character_get_nb, shmemx_complex_put_nb, shmemx_complex_get_nb
        external :: shmemx_double_put_nb, shmemx_double_get_nb, shmemx_integer_put_nb, shmemx_integer_get_nb
        external :: shmemx_logical_put_nb, shmemx_logical_get_nb, shmemx_real_put_nb, shmemx_real_get_nb
        external :: shmemx_put4_nb, shmemx_get4_nb, shmemx_put8_nb, shmemx_get8_nb, shmemx_put32_nb
        external :: shmemx_get32_nb, shmemx_put64_nb, shmemx_get64_nb, shmemx_put128_nb, shmemx_get128_nb
        external :: shmemx_putmem_nb, shmemx_getmem_nb

        call contiguous(shmem_character_put_nb, shmem_character_get_nb, 1)
        call contiguous(shmem_complex_put_nb, shmem_complex_get_nb, 8)
        call contiguous(shmem_double_put_nb, shmem_double_get_nb, 8)
        call contiguous(shmem_integer_put_nb, shmem_integer_get_nb, 4)
        call contiguous(shmem_logical_put_nb, shmem_logical_get_nb, 4)
        call contiguous(shmem_real_put_nb, shmem_real_get_nb, 4)
        call contiguous(shmem_put4_nb, shmem_get4_nb, 4)
        call contiguous(shmem_put8_nb, shmem_get8_nb, 8)
        call contiguous(shmem_put32_nb, shmem_get32_nb, 4)
        call contiguous(shmem_put64_nb, shmem_get64_nb, 8)
        call contiguous(shmem_put128_nb, shmem_get128_nb, 16)
        call contiguous(shmem_putmem_nb, shmem_getmem_nb, 1)
        call contiguous(shmemx_character_put_nb, shmemx_character_get_nb, 1)
        call contiguous(shmemx_complex_put_nb, shmemx_complex_get_nb, 8)
        call contiguous(shmemx_double_put_nb, shmemx_double_get_nb, 8)
        call contiguous(shmemx_integer_put_nb, shmemx_integer_get_nb, 4)
        call contiguous(shmemx_logical_put_nb, shmemx_logical_get_nb, 4)
        call contiguous(shmemx_real_put_nb, shmemx_real_get_nb, 4)
        call contiguous(shmemx_put4_nb, shmemx_get4_nb, 4)
        call contiguous(shmemx_put8_nb, shmemx_get8_nb, 8)
        call contiguous(shmemx_put32_nb, shmemx_get32_nb, 4)
        call contiguous(shmemx_put64_nb, shmemx_get64_nb, 8)
        call contiguous(shmemx_put128_nb, shmemx_get128_nb, 16)
        call contiguous(shmemx_putmem_nb, shmemx_getmem_nb, 1)
    end subroutine

    subroutine with_strides()
        external :: shmem_complex_iput, shmem_complex_iget, shmem_double_iput, shmem_double_iget
        external :: shmem_integer_iput, shmem_integer_iget, shmem_logical_iput, shmem_logical_iget, shmem_real_iput
        external :: shmem_real_iget, shmem_iput4, shmem_iget4, shmem_iput8, shmem_iget8, shmem_iput32, shmem_iget32
        external :: shmem_iput64, shmem_iget64, shmem_iput128, shmem_iget128

        call strided(shmem_complex_iput, shmem_complex_iget, 8)
        call strided(shmem_double_iput, shmem_double_iget, 8)
        call strided(shmem_integer_iput, shmem_integer_iget, 4)
        call strided(shmem_logical_iput, shmem_logical_iget, 4)
        call strided(shmem_real_iput, shmem_real_iget, 4)
        call strided(shmem_iput4, shmem_iget4, 4)
        call strided(shmem_iput8, shmem_iget8, 8)
        call strided(shmem_iput32, shmem_iget32, 4)
        call strided(shmem_iput64, shmem_iget64, 8)
        call strided(shmem_iput128, shmem_iget128, 16)
    end subroutine

    subroutine collectives()
        external :: shmem_broadcast4, shmem_broadcast8, shmem_broadcast32, shmem_broadcast64, shmem_collect4
        external :: shmem_collect8, shmem_collect32, shmem_collect64, shmem_fcollect4, shmem_fcollect8
        external :: shmem_fcollect32, shmem_fcollect64, shmem_alltoall32, shmem_alltoall64, shmem_alltoalls32
        external :: shmem_alltoalls64

        call broadcast(shmem_broadcast4, 4)
        call broadcast(shmem_broadcast8, 8)
        call broadcast(shmem_broadcast32, 4)
        call broadcast(shmem_broadcast64, 8)
        call collect(shmem_collect4, 4)
        call collect(shmem_collect8, 8)
        call collect(shmem_collect32, 4)
        call collect(shmem_collect64, 8)
        call fcollect(shmem_fcollect4, 4)
        call fcollect(shmem_fcollect8, 8)
        call fcollect(shmem_fcollect32, 4)
        call fcollect(shmem_fcollect64, 8)
        call alltoall(shmem_alltoall32, 4)
        call alltoall(shmem_alltoall64, 8)
        call alltoalls(shmem_alltoalls32, 4)
        call alltoalls(shmem_alltoalls64, 8)
    end subroutine

    ! The bytes that a PE sends. None is 0.
    function pattern(pe)
        integer, intent(in) :: pe
        integer(1) :: pattern(room)
        integer :: i

        pattern = [(int(mod(i + 37 * pe, 127) + 1, 1), i=1, room)]
    end function

    function element(pe, position, width)
        integer, intent(in) :: pe, position, width
        integer(1) :: element(width), bytes(room)

        bytes = pattern(pe)
        element = bytes(position * width + 1:(position + 1) * width)
    end function

    subroutine prepare()
        call shmem_barrier_all()
        source = pattern(me)
        there = 0
        call shmem_barrier_all()
    end subroutine

    ! Checks that the bytes begin with these, and that the rest are untouched.
    subroutine expect(bytes, start, what)
        integer(1), intent(in) :: bytes(:), start(:)
        character(*), intent(in) :: what

        call check(all(bytes(:size(start)) == start) .and. all(bytes(size(start) + 1:) == 0), what)
    end subroutine

    subroutine contiguous(put, get, width)
        external :: put, get
        integer, intent(in) :: width
        integer(1), volatile :: here(room)

        call prepare()
        here = 0
        call put(there, source, 3, right)
        call get(here, source, 2, right)
        call shmem_barrier_all()
        call expect(there, element(left, 0, 3 * width), 'a put')
        call expect(here, element(right, 0, 2 * width), 'a get')
    end subroutine

    subroutine strided(put, get, width)
        external :: put, get
        integer, intent(in) :: width
        integer(1) :: here(room), gap(width)

        call prepare()
        here = 0
        gap = 0
        call put(there, source, 2, 3, 2, right)
        call get(here, source, 3, 2, 2, right)
        call shmem_barrier_all()
        call expect(there, [element(left, 0, width), gap, element(left, 3, width)], 'an iput')
        call expect(here, [element(right, 0, width), gap, gap, element(right, 2, width)], 'an iget')
    end subroutine

    subroutine broadcast(routine, width)
        external :: routine
        integer, intent(in) :: width

        call prepare()
        call routine(there, source, 3, npes - 1, 0, 0, npes, sync)
        call expect(there, element(npes - 1, 0, merge(0, 3 * width, me == npes - 1)), 'a broadcast')
    end subroutine

    subroutine collect(routine, width)
        external :: routine
        integer, intent(in) :: width
        integer :: pe

        call prepare()
        call routine(there, source, me + 1, 0, 0, npes, sync)
        call expect(there, [(element(pe, 0, (pe + 1) * width), pe=0, npes - 1)], 'a collect')
    end subroutine

    subroutine fcollect(routine, width)
        external :: routine
        integer, intent(in) :: width
        integer :: pe

        call prepare()
        call routine(there, source, 2, 0, 0, npes, sync)
        call expect(there, [(element(pe, 0, 2 * width), pe=0, npes - 1)], 'an fcollect')
    end subroutine

    subroutine alltoall(routine, width)
        external :: routine
        integer, intent(in) :: width
        integer :: pe

        call prepare()
        call routine(there, source, 2, 0, 0, npes, sync)
        call expect(there, [(element(pe, me, 2 * width), pe=0, npes - 1)], 'an alltoall')
    end subroutine

    subroutine alltoalls(routine, width)
        external :: routine
        integer, intent(in) :: width
        integer(1) :: gap(width)
        integer :: pe

        call prepare()
        gap = 0
        call routine(there, source, 2, 3, 1, 0, 0, npes, sync)
        call expect(there, [(element(pe, 3 * me, width), gap, pe=0, npes - 1)], 'an alltoalls')
    end subroutine
end module
