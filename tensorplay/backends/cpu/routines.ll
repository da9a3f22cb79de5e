; An adapter from `int32 f(void **buffers, const int64 *sizes)` to a routine of LAPACK or BLAS, which
; it calls for each matrix of a batch. routines.py fills in the arguments and links `@routine`.
;
; The first size is the number of calls. Each argument has one of the others: the value of an integer
; or a letter, or the bytes by which an array moves from one call to the next. Fortran takes
; everything by its address, and on a little-endian processor an int64's address serves for an
; int32 and for a character.

declare void @routine()

@one = private constant [2 x $part] [$part 1.0, $part 0.0]

define internal ptr @array(ptr %buffers, i64 %number, ptr %step.at, i64 %call) nounwind {
  %start.at = getelementptr ptr, ptr %buffers, i64 %number
  %start = load ptr, ptr %start.at
  %step = load i64, ptr %step.at
  %offset = mul i64 %call, %step
  %address = getelementptr i8, ptr %start, i64 %offset
  ret ptr %address
}

define i32 @adapter(ptr %buffers, ptr %sizes) nounwind {
entry:
  %count = load i64, ptr %sizes
  br label %next

next:
  %call = phi i64 [0, %entry], [%following, %next]
  $addresses
  call void @routine($arguments)
  %following = add i64 %call, 1
  %goes.on = icmp slt i64 %following, %count
  br i1 %goes.on, label %next, label %done

done:
  ret i32 0
}
