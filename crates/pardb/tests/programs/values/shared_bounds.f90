! An OpenMP loop that shares an explicit-shape argument and an automatic array.
subroutine fill(n, field)
  implicit none
  integer :: n, i
  integer :: field(0:n, 2), work(n)
  work = 7
  !$omp parallel do num_threads(2)
  do i = 1, n
    field(i, 1) = work(i) + field(i, 2) ! @body
  end do
end subroutine

program shared_bounds
  integer :: field(0:2, 2)
  field = 3
  call fill(2, field)
end program
