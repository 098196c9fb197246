; Tells whether the arrays of a call lie apart, in n log n steps. Comparing every pair is quicker only for a few.

declare void @qsort(ptr, i64, i64, ptr)

; Each range is three words: its first address, the one after its last, and whether it is written. They get sorted.
; Returns 1 if no written range meets another.
define i64 @ranges_apart(ptr %ranges, i64 %count) {
start:
  call void @qsort(ptr %ranges, i64 %count, i64 24, ptr @by_first_address)
  br label %check
check:
  %number = phi i64 [0, %start], [%number.next, %compare]
  %any.end = phi i64 [0, %start], [%any.end.next, %compare]
  %written.end = phi i64 [0, %start], [%written.end.next, %compare]
  %done = icmp eq i64 %number, %count
  br i1 %done, label %apart, label %compare
compare:
  %range.at = getelementptr [3 x i64], ptr %ranges, i64 %number
  %range = load [3 x i64], ptr %range.at
  %first = extractvalue [3 x i64] %range, 0
  %end = extractvalue [3 x i64] %range, 1
  %flag = extractvalue [3 x i64] %range, 2
  %is.written = icmp ne i64 %flag, 0
  %taken = select i1 %is.written, i64 %any.end, i64 %written.end
  %any.end.next = call i64 @llvm.umax.i64(i64 %any.end, i64 %end)
  %written.end.next = select i1 %is.written, i64 %end, i64 %written.end
  %number.next = add i64 %number, 1
  %meets = icmp ult i64 %first, %taken
  br i1 %meets, label %overlapping, label %check
apart:
  ret i64 1
overlapping:
  ret i64 0
}

define internal i32 @by_first_address(ptr %left, ptr %right) {
start:
  %a = load i64, ptr %left
  %b = load i64, ptr %right
  %later = icmp ugt i64 %a, %b
  %earlier = icmp ult i64 %a, %b
  %plus = zext i1 %later to i32
  %minus = zext i1 %earlier to i32
  %order = sub i32 %plus, %minus
  ret i32 %order
}
