! Spends 60%, 30% and 10% of its time in three module procedures.
!
!   gfortran -O2 -g -o hotspots hotspots.f90
!   rankscope run -- ./hotspots [SWEEPS]
module solver
  implicit none
  integer :: points
contains
  ! Each step of the three loops needs the one before, on the same number, and so takes the same time.
  subroutine relax(x)
    real(8), intent(inout) :: x
    integer :: i
    do i = 1, 6 * points
      x = sqrt(x + 5.0d0)
    end do
  end subroutine

  subroutine advect(x)
    real(8), intent(inout) :: x
    integer :: i
    do i = 1, 3 * points
      x = sqrt(x + 5.0d0)
    end do
  end subroutine

  subroutine diffuse(x)
    real(8), intent(inout) :: x
    integer :: i
    do i = 1, points
      x = sqrt(x + 5.0d0)
    end do
  end subroutine
end module

program hotspots
  use solver
  implicit none
  character(16) :: argument
  integer :: sweep, sweeps = 30
  real(8) :: x = 1
  if (command_argument_count() > 0) then
    call get_command_argument(1, argument)
    read (argument, *) sweeps
  end if
  do sweep = 1, sweeps
    ! Sweeps of one length could keep in step with the samples.
    points = 500000 + 33000 * mod(13 * sweep, 31)
    call relax(x)
    call advect(x)
    call diffuse(x)
  end do
  print '(f8.6)', x
end program
