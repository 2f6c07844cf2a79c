! Fortran's data, as programs hold it.
module mesh
  implicit none
  integer, parameter :: corners = 4
  integer :: level = 3
  real(8), allocatable :: weights(:)
  type :: point
    real :: x, y
  end type
  type :: patch
    integer :: id
    type(point) :: origin
    real(8), allocatable :: cells(:, :)
    integer, pointer :: owners(:) => null()
    character(:), allocatable :: label
    type(patch), pointer :: next => null()
  end type
  type :: shape
    integer :: sides = 0
  end type
  type, extends(shape) :: circle
    real(8) :: radius = 0
  end type
contains
  subroutine smooth(field, rows, n, name, factor)
    real(8), intent(inout) :: field(0:, :)
    integer, intent(in) :: n
    integer, intent(in) :: rows(n)
    character(*), intent(in) :: name
    real(8), optional :: factor
    real(8) :: work(-1:n)
    work = len(name) + rows(1)
    if (present(factor)) work = factor
    field(0, 1) = field(0, 1) + work(n) - work(0) ! @smooth
    call report(size(field))
  end subroutine

  function scaled(value, by) result(product)
    real(8), intent(in) :: value
    integer, value :: by
    real(8) :: product
    product = value*by
  end function

  subroutine report(number)
    integer :: number
    print *, number
  end subroutine
end module

module solver
  implicit none
  integer :: level = 8, sweeps = 20
end module

subroutine legacy(cells, count)
  use solver
  implicit none
  integer :: count, first, second
  real :: cells(count, *)
  common /pair/ first, second
  second = first + level + int(cells(1, 2)) ! @legacy
end subroutine

program arrays
  use mesh
  use solver, only: passes => sweeps
  implicit none
  integer :: i, j, low, high
  integer, target :: line(9)
  integer, pointer :: backwards(:), nowhere(:), single
  real(8), allocatable, target :: grid(:, :), unused(:)
  real :: plane(2, 3), tenth
  complex(8) :: wave
  logical :: flags(3)
  character(8) :: word, words(2)
  character(:), allocatable :: title
  type(point), target :: points(3)
  real, pointer :: heights(:)
  type(patch) :: tile
  common /pair/ low, high
#ifndef __flang__
  class(shape), allocatable :: figure, figures(:)
  class(*), allocatable :: anything
  allocate (figure, source=circle(1, 2.5d0))
  allocate (figures(2), source=[circle(1, 1.5d0), circle(2, 3.5d0)])
  allocate (anything, source=42)
#endif

  line = [(i, i=1, 9)]
  backwards => line(9:1:-2)
  single => line(4)
  nullify (nowhere)
  allocate (grid(2:5, -1:1))
  do j = -1, 1
    grid(:, j) = [(10*i + j, i=2, 5)]
  end do
  plane = reshape([1, 2, 3, 4, 5, 6], [2, 3])
  weights = [0.25d0, 0.75d0]
  tenth = 0.1
  wave = (3, -4)
  flags = [.true., .false., .true.]
  word = "it's"
  words = ['ab', 'cd']
  title = 'heat flow'
  points = [point(1, 2), point(3, 4), point(5, 6)]
  heights => points%y
  tile%id = 7
  tile%origin = point(0.5, 1.5)
  tile%cells = grid(2:3, 0:1)
  tile%label = 'north'
  low = 11
  high = passes
  call smooth(grid(2:5:2, :), line, 2, 'alpha') ! @ready
  call legacy(plane, 2)
  if (allocated(unused)) stop
  call inner(scaled(2d0, 3))
contains
  subroutine inner(amount)
    real(8) :: amount
    print *, amount, line(2), high, word, heights, single, backwards ! @inner
  end subroutine
end program
