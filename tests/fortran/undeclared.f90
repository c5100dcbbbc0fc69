! As written for a library whose include file gives three functions a type. With an argument, it makes that mistake.
program undeclared
    implicit none
    include 'shmem.fh'
    integer, save :: shared(2) = 5
    character, save :: letter = 'a'
    integer :: private, code, remote(2)
    pointer (address, remote)
    character(16) :: mistake

    call get_command_argument(1, mistake)
    call shmem_init()
    select case (mistake)
    case ('count')
        call shmem_integer_put(shared, shared, -2, 0)
    case ('unsaved')
        call shmem_int4_inc(private, 0)
    case ('length')
        call shpalloc(address, 0, code, 1)
    case ('heap')
        call shpalloc(address, huge(0), code, 1)
    case ('free')
        address = loc(private)
        call shpdeallc(address, code, 1)
    case ('lock')
        call shmem_clear_lock(shared)
    case ('exit')
        print '(a)', 'last words'
        call shmem_global_exit(7)
    end select
    address = shmem_ptr(shared, 0)
    print '(4l1, i1)', shmem_pe_accessible(0), shmem_addr_accessible(shared, 0), shmem_addr_accessible(letter, 0), &
        shmem_addr_accessible(private, 0), remote(2)
    call shmem_finalize()
end program
