! A module procedure and the program that calls it.
module heat
  implicit none
  integer :: sweeps = 0
contains
  subroutine Diffuse(rate)
    real(8), intent(in) :: rate
    integer :: cells(2, 3)
    cells = reshape([1, 2, 3, 4, 5, 6], [2, 3])
    sweeps = sweeps + int(rate) + cells(1, 1) ! @sweep
  end subroutine
end module

program solver
  use heat
  implicit none
  call Diffuse(0.25d0) ! @first
  print *, sweeps
end program
