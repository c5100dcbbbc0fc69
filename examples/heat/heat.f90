! Heat diffusion on a square with cold edges, by a five-point stencil. The twin of main.rs, which explains it.
! Fortran has no put with a signal, so a halo is a put, a fence and an atomic set.
!
!   oshfort -O3 heat.f90 -o heat && oshrun -n 2 ./heat [side] [steps]
program heat
    use, intrinsic :: iso_fortran_env, only: error_unit, int64, real64
    implicit none
    include 'shmem.fh'
    integer :: shmem_my_pe, shmem_n_pes

    real(real64), parameter :: tolerance = 1d-9
    integer :: pe, npes, side, steps, rows, width, errors
    integer :: neighbours(0:1) ! above and below, or -1

    ! Symmetric, because they are saved or come from shpalloc.
    integer, save :: arrived(0:3) = 0
    real(real64) :: slots(*)
    pointer (slots_address, slots)

    call shmem_init()
    pe = shmem_my_pe()
    npes = shmem_n_pes()
    side = argument(1, max(npes, 256), npes, 2**20)
    steps = argument(2, 20000, 1, 2**30)
    if (side == 0 .or. steps == 0 .or. command_argument_count() > 2) then
        if (pe == 0) write (error_unit, '(5(a, i0), a)') 'usage: heat [side: ', npes, ' to ', 2**20, &
            ', default ', max(npes, 256), '] [steps: 1 to ', 2**30, ', default ', 20000, ']'
        call shmem_barrier_all()
        call shmem_global_exit(2)
    end if
    call run()
    call shmem_finalize()
    if (errors /= 0) stop 1

contains

    subroutine run()
        integer, save :: wrong, total, work(SHMEM_REDUCE_MIN_WRKDATA_SIZE)
        integer, save :: sync(SHMEM_REDUCE_SYNC_SIZE) = SHMEM_SYNC_VALUE
        real(real64), allocatable :: old(:, :), new(:, :), spare(:, :), wave(:)
        real(real64) :: angle, height, seconds
        integer(int64) :: start, finish, rate
        integer :: first, status, step, x, y

        first = int(int(pe, int64) * side / npes)
        rows = int(int(pe + 1, int64) * side / npes) - first
        width = side + 2
        neighbours = [pe - 1, merge(pe + 1, -1, pe + 1 < npes)]
        ! Four rows, in words of 32 bits.
        call shpalloc(slots_address, 4 * width * 2, status, 1)

        angle = acos(-1d0) / (side + 1)
        allocate (wave(side), old(0:side + 1, 0:rows + 1), new(0:side + 1, 0:rows + 1), source=0d0)
        wave = [(sin(angle * x), x=1, side)]
        do y = 1, rows
            old(1:side, y) = wave(first + y) * wave
        end do

        call shmem_barrier_all()
        call system_clock(start, rate)
        call send(old, 0)
        do step = 0, steps - 1
            call receive(old, step)
            call relax(new, old, 1)
            call relax(new, old, rows)
            call send(new, step + 1)
            do y = 2, rows - 1
                call relax(new, old, y)
            end do
            call move_alloc(old, spare)
            call move_alloc(new, old)
            call move_alloc(spare, new)
        end do
        call shmem_barrier_all()
        call system_clock(finish)
        seconds = real(finish - start, real64) / rate

        height = (0.2d0 + 0.8d0 * cos(angle))**steps
        wrong = 0
        do y = 1, rows
            wrong = wrong + count(.not. abs(old(1:side, y) - height * wave(first + y) * wave) &
                <= tolerance * height + tiny(height))
        end do
        call shmem_int4_sum_to_all(total, wrong, 1, 0, 0, npes, work, sync)
        errors = total
        if (pe == 0) then
            print '(4(a, i0), a, f9.3, a)', 'Heat: ', steps, ' steps of ', side, ' x ', side, ' points on ', npes, &
                ' PEs in', seconds, ' s'
            print '(a, f0.3)', 'Mpoints/s: ', real(side, real64)**2 * steps / seconds * 1d-6
            print '(a, i0)', 'errors: ', errors
        end if
        call shpdeallc(slots_address, status, 1)
    end subroutine

    subroutine send(grid, step)
        real(real64), intent(in) :: grid(0:side + 1, 0:rows + 1)
        integer, intent(in) :: step
        integer :: edge, slot

        do edge = 0, 1
            if (neighbours(edge) < 0) cycle
            slot = mod(step, 2) * 2 + 1 - edge
            call shmem_double_put(slots(slot * width + 1), grid(0, merge(rows, 1, edge == 1)), width, neighbours(edge))
            call shmem_fence()
            call shmem_int4_set(arrived(slot), step + 1, neighbours(edge))
        end do
    end subroutine

    subroutine receive(grid, step)
        real(real64), intent(inout) :: grid(0:side + 1, 0:rows + 1)
        integer, intent(in) :: step
        integer :: edge, slot

        do edge = 0, 1
            if (neighbours(edge) < 0) cycle
            slot = mod(step, 2) * 2 + edge
            call shmem_int4_wait_until(arrived(slot), SHMEM_CMP_GT, step)
            grid(:, merge(rows + 1, 0, edge == 1)) = slots(slot * width + 1:(slot + 1) * width)
        end do
    end subroutine

    subroutine relax(new, old, y)
        real(real64), intent(inout) :: new(0:side + 1, 0:rows + 1)
        real(real64), intent(in) :: old(0:side + 1, 0:rows + 1)
        integer, intent(in) :: y

        new(1:side, y) = 0.2d0 * (old(1:side, y - 1) + old(0:side - 1, y) + old(1:side, y) + old(2:side + 1, y) &
            + old(1:side, y + 1))
    end subroutine

    ! Gives 0 unless the argument is absent, or a number in the range.
    integer function argument(position, default, least, most)
        integer, intent(in) :: position, default, least, most
        character(32) :: text
        integer :: status

        argument = default
        if (command_argument_count() < position) return
        call get_command_argument(position, text)
        read (text, '(i32)', iostat=status) argument
        if (status /= 0 .or. argument < least .or. argument > most) argument = 0
    end function
end program
