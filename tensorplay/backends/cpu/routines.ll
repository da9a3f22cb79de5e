; Adapters from `int32 f(void **buffers, const int64 *sizes)` to a routine of LAPACK or BLAS, which
; they call for each matrix of a batch. routines.py fills in the element type and links `@routine`.
;
; Fortran sees a matrix in C order as its transpose. It takes each integer by its address, and on a
; little-endian processor an int64's address also serves a library whose integers have 32 bits.

declare void @routine()

@upper = private constant i8 85
@lower = private constant i8 76
@right = private constant i8 82
@no = private constant i8 78
@one = private constant [2 x $part] [$part 1.0, $part 0.0]

; Buffers: the matrices, whose lower triangles are factorised in place, and a status for each.
; Sizes: their number, and their side.
define i32 @potrf(ptr %buffers, ptr %sizes) nounwind {
entry:
  %matrices = load ptr, ptr %buffers
  %statuses.at = getelementptr ptr, ptr %buffers, i64 1
  %statuses = load ptr, ptr %statuses.at
  %count = load i64, ptr %sizes
  %side.at = getelementptr i64, ptr %sizes, i64 1
  %side = load i64, ptr %side.at
  %area = mul i64 %side, %side
  br label %next

next:
  %i = phi i64 [0, %entry], [%following, %next]
  %start = mul i64 %i, %area
  %matrix = getelementptr $element, ptr %matrices, i64 %start
  %status = getelementptr i64, ptr %statuses, i64 %i
  store i64 0, ptr %status
  call void @routine(ptr @upper, ptr %side.at, ptr %matrix, ptr %side.at, ptr %status)
  %following = add i64 %i, 1
  %goes.on = icmp slt i64 %following, %count
  br i1 %goes.on, label %next, label %done

done:
  ret i32 0
}

; Buffers: the triangles, and the right sides, which are solved in place.
; Sizes: the number of systems, their side, their columns, and whether each has its own triangle,
; whether that is the lower one, and whether its diagonal is taken to be 1.
define i32 @trsm(ptr %buffers, ptr %sizes) nounwind {
entry:
  %triangles = load ptr, ptr %buffers
  %systems.at = getelementptr ptr, ptr %buffers, i64 1
  %systems = load ptr, ptr %systems.at
  %count = load i64, ptr %sizes
  %side.at = getelementptr i64, ptr %sizes, i64 1
  %side = load i64, ptr %side.at
  %columns.at = getelementptr i64, ptr %sizes, i64 2
  %columns = load i64, ptr %columns.at
  %own.at = getelementptr i64, ptr %sizes, i64 3
  %own = load i64, ptr %own.at
  %is.lower.at = getelementptr i64, ptr %sizes, i64 4
  %is.lower = load i1, ptr %is.lower.at
  %is.unit.at = getelementptr i64, ptr %sizes, i64 5
  %is.unit = load i1, ptr %is.unit.at
  %half = select i1 %is.lower, ptr @upper, ptr @lower
  ; "U" also stands for a unit diagonal.
  %diagonal = select i1 %is.unit, ptr @upper, ptr @no
  %area = mul i64 %side, %side
  %triangle.step = mul i64 %area, %own
  %system.step = mul i64 %side, %columns
  br label %next

next:
  %i = phi i64 [0, %entry], [%following, %next]
  %triangle.start = mul i64 %i, %triangle.step
  %triangle = getelementptr $element, ptr %triangles, i64 %triangle.start
  %system.start = mul i64 %i, %system.step
  %system = getelementptr $element, ptr %systems, i64 %system.start
  call void @routine(ptr @right, ptr %half, ptr @no, ptr %diagonal, ptr %columns.at, ptr %side.at,
                     ptr @one, ptr %triangle, ptr %side.at, ptr %system, ptr %columns.at)
  %following = add i64 %i, 1
  %goes.on = icmp slt i64 %following, %count
  br i1 %goes.on, label %next, label %done

done:
  ret i32 0
}
