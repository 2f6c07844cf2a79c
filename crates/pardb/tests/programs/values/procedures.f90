! Headers with continuation lines, associate names, strings, copies and calls.
module accessors
  implicit none
  type point
    real(8) :: x, y
  end type
contains
  integer function read_target(link)
    integer, pointer :: link
    read_target = -1
    if (associated(link)) read_target = link
  end function

  integer function sum_three(values)
    integer :: values(3)
    sum_three = sum(values)
  end function

  subroutine smooth_field(nx, ny,  &
                          density, &
                          energy)
    integer :: nx, ny
    real(8) :: density(0:nx+1, 0:ny+1)
    real(8) :: energy(0:nx+1, 0:ny+1)
    energy(1,1) = energy(1,1) + density(1,1) ! @smooth
  end subroutine

  subroutine use_workspace(n, &
                           given, &
                           shaped)
    integer :: n
    real(8) :: given(n), shaped(:,:)
    real(8) :: work(n, &
                    2*n)
    integer, allocatable :: unused(:)
    work = given(1) + shaped(1,1) ! @workspace
    if (allocated(unused)) print *, work
  end subroutine

  subroutine clear_stack()
    integer(8), volatile :: scratch(200)
    scratch = 0
  end subroutine
end module

program procedures
  use accessors
  use ieee_arithmetic
  implicit none
  real(8) :: density(0:3,0:3), energy(0:3,0:3), total
  real(8), allocatable, target :: field(:,:)
  real :: pressure(4)
  type(point) :: points(2)
  character(len=6) :: label
  integer, target :: counter
  integer, pointer :: handle, unset
  integer :: i, j, short(2), three(3)
  density = 1; energy = 2; pressure = 1.5; label = 'uvwxyz'
  points = [point(1, 2), point(3, 4)]
  counter = 12; handle => counter; unset => null(); short = 1; three = 2
  energy(2,2) = ieee_value(1d0, ieee_quiet_nan)
  call clear_stack()
  call smooth_field(2, 2, density, energy) ! @call
  call use_workspace(3, density, energy)
  allocate(field(-1:4,-1:3))
  do j=-1,3; do i=-1,4; field(i,j)=10*i+j; end do; end do
  associate(row => field(2,:))
    total = sum(row) ! @only_statement
  end associate
  associate(column => field(0:4:2,1), next => counter + 1)
    total = 1 ! @first_statement
    total = total + sum(column) + next ! @last_statement
  end associate
  associate(twice => 2 * counter)
    total = twice ! @scalar
  end associate
  block
    integer :: local
    local = nint(total) ! @block
    counter = local / 2
  end block
  i = 100
  print *, add_to_host(1), read_target(handle), sum_three(three), short, pressure, points, label ! @ready
contains
  integer function add_to_host(increment)
    integer :: increment
    add_to_host = i + increment
  end function
end program
