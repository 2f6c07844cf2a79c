! Places that gfortran describes wrongly: a first statement that calls MPI, and nested loops in an OpenMP region.
module sweeps
  implicit none
contains
  subroutine sweep(a, weights)
    real(8), intent(inout) :: a(:, :)
    real(8), intent(in) :: weights(0:)
    real(8) :: scaled
    integer :: i, j
    !$omp parallel do num_threads(2)
    do j = 1, 4
      do i = 1, 3
        a(i, j) = a(i, j) + weights(i - 1) ! @only
      end do
    end do
    !$omp parallel do num_threads(2) private(scaled)
    do j = 1, 4
      do i = 1, 3
        scaled = 2*a(i, j)
        a(i, j) = scaled ! @last
      end do
    end do
  end subroutine
end module

program nested
  use mpi
  use sweeps
  implicit none
  real(8), allocatable :: grid(:, :)
  integer :: status
  call MPI_Init(status) ! @first
  allocate (grid(3, 4), source=1d0) ! @second
  call sweep(grid, [10d0, 20d0, 30d0])
  call MPI_Finalize(status)
end program
