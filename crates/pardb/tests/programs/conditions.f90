! A loop for conditional breakpoints, over each kind of array.
module fields
  implicit none
  type :: particle
    real :: mass
    integer, allocatable :: tags(:)
  end type
  real(8), allocatable :: u(:, :)
  integer :: table(-2:2, 3)
  type(particle) :: swarm(3)
  integer, parameter :: limit = 4
contains
  subroutine visit(i, n, shaped, explicit, is_even, self, extra, rare)
    class(particle), intent(in) :: self
    integer, intent(in) :: i, n, shaped(:), explicit(n, *)
    logical, intent(in) :: is_even
    integer, intent(in), optional :: extra, rare
    integer, save :: total = 0
    total = total + i + shaped(1) + explicit(1, 1) ! @visit
    if (is_even .and. present(extra) .and. present(rare) .and. self%mass > 0) total = 0
  end subroutine
end module

program conditions
  use fields
  implicit none
  integer :: i, j
  allocate (u(0:3, 2:4), source=0d0)
  table = 0
  do j = 1, 3
    swarm(j)%mass = 0
    allocate (swarm(j)%tags(2), source=j)
  end do
  do i = 1, 100
    u(mod(i, 4), 2 + mod(i, 3)) = sin(dble(i))
    table(mod(i, 5) - 2, 1 + mod(i, 3)) = mod(i*i, 7) - 3
    swarm(1 + mod(i, 3))%mass = 0.1*mod(i, 4)
    swarm(2)%tags(2) = mod(i, 6)
    if (mod(i, 7) == 0) then
      call visit(i, 5, table(2:-2:-2, 2), table, mod(i, 2) == 0, swarm(3), i/3, i)
    else
      call visit(i, 5, table(2:-2:-2, 2), table, mod(i, 2) == 0, swarm(2), i/3)
    end if
  end do
  print '(a)', 'ok' ! @finished
end program
