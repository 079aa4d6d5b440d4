! For -pg: module procedures whose calls are known.
module work
  implicit none
  real(8), volatile :: total = 0
contains
  subroutine light()
    integer :: i
    do i = 1, 2000
      total = total + i
    end do
  end subroutine

  subroutine heavy()
    integer :: i
    do i = 1, 400000
      total = total + i
    end do
    do i = 1, 51
      call light()
    end do
  end subroutine
end module

program counted
  use work
  implicit none
  integer :: round
  do round = 1, 100
    call heavy()
  end do
end program
