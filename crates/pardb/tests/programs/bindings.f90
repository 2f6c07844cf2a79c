! Fails or hangs through the binding that the preprocessor is given.
program bindings
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
#elif defined(MODULE)
  use mpi
  implicit none
  integer :: request
#else
  implicit none
  include 'mpif.h'
  integer :: request
#endif
  integer :: rank, error, cells(4), beyond
  character(16) :: mode

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call get_command_argument(1, mode)
  cells = 0
  beyond = 4 + rank
  call MPI_Barrier(MPI_COMM_WORLD, error) ! @meet
  if (mode == 'hang') then
    if (rank == 0) call MPI_Send(cells, 4, MPI_INTEGER, 1, 5, MPI_COMM_WORLD, error) ! @send
    call MPI_Irecv(cells, 4, MPI_INTEGER, 1 - rank, 6, MPI_COMM_WORLD, request, error) ! @post
    if (rank >= 0) call MPI_Wait(request, MPI_STATUS_IGNORE, error) ! @wait
  else if (rank == 1) then
    if (mode == 'bounds') cells(beyond) = 1 ! @bounds
    if (mode == 'stop') error stop 'no convergence' ! @stop
    if (mode == 'read') read (mode, *) beyond ! @read
    if (mode == 'abort') call MPI_Abort(MPI_COMM_WORLD, 7, error) ! @abort
  end if
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
