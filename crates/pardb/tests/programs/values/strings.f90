! Assumed-length strings, which gfortran 12 and Flang 19 describe in part or wrongly.
program strings
  implicit none
  character(len=6) :: labels(2) = ['north ', 'south ']
  call print_labels(labels, 'grid')
contains
  subroutine print_labels(names, title)
    character(len=*), intent(in) :: names(:), title
    integer :: count
    count = size(names)
    print *, title, names(count) ! @ready
  end subroutine
end program
