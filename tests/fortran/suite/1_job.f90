! What the cases of the Fortran suite share.
module job
    implicit none
    include 'shmem.fh'
    integer :: me, npes, left, right
    integer :: sync(SHMEM_SYNC_SIZE) = SHMEM_SYNC_VALUE

contains

    subroutine check(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what

        if (holds) return
        print '(a, i0, 2a)', 'FAILED on PE ', me, ': ', what
        call shmem_global_exit(1)
    end subroutine
end module
