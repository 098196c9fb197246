; Whether the arrays of a call share memory.

%Step = type { i64, i64 } ; A dimension's extent and stride.
%Footprint = type {
  i64,        ; 0 its first address, or 0 if it is empty
  i64,        ; 1 the address after its last, or 0
  i64,        ; 2 the kinds of write that it gets, as bits
  i64,        ; 3 the kinds of write that it must stay clear of
  i64,        ; 4 the bytes of an element
  i64,        ; 5 the number of steps
  [0 x %Step] ; 6
}

declare void @qsort(ptr, i64, i64, ptr)

define i64 @field(ptr %footprint, i64 %number) {
  %at = getelementptr i64, ptr %footprint, i64 %number
  %value = load i64, ptr %at
  ret i64 %value
}

; The size of a step's stride, or -1 if it has one element, and the distance from its first element to its last.
define %Step @pitch_and_span(ptr %footprint, i64 %number) {
  %at = getelementptr %Footprint, ptr %footprint, i64 0, i32 6, i64 %number
  %step = load %Step, ptr %at
  %extent = extractvalue %Step %step, 0
  %stride = extractvalue %Step %step, 1
  %size = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %moves = sub i64 %extent, 1
  %span = mul i64 %moves, %size
  %single = icmp eq i64 %moves, 0
  %pitch = select i1 %single, i64 -1, i64 %size
  %first = insertvalue %Step poison, i64 %pitch, 0
  %both = insertvalue %Step %first, i64 %span, 1
  ret %Step %both
}

; Each dimension must step past all the others that step no further.
define i1 @overlaps_itself(ptr %footprint) {
entry:
  %end = call i64 @field(ptr %footprint, i64 1)
  %itemsize = call i64 @field(ptr %footprint, i64 4)
  %steps = call i64 @field(ptr %footprint, i64 5)
  %empty = icmp eq i64 %end, 0
  br i1 %empty, label %no, label %outer
outer:
  %i = phi i64 [0, %entry], [%i.next, %compare]
  %all = icmp eq i64 %i, %steps
  br i1 %all, label %no, label %open
open:
  %own = call %Step @pitch_and_span(ptr %footprint, i64 %i)
  %pitch = extractvalue %Step %own, 0
  br label %inner
inner:
  %j = phi i64 [0, %open], [%j.next, %inner]
  %reach = phi i64 [%itemsize, %open], [%further, %inner]
  %other = call %Step @pitch_and_span(ptr %footprint, i64 %j)
  %other.pitch = extractvalue %Step %other, 0
  %other.span = extractvalue %Step %other, 1
  %shorter = icmp ule i64 %other.pitch, %pitch
  %another = icmp ne i64 %j, %i
  %inside = and i1 %shorter, %another
  %added = select i1 %inside, i64 %other.span, i64 0
  %further = add i64 %reach, %added
  %j.next = add i64 %j, 1
  %summed = icmp eq i64 %j.next, %steps
  br i1 %summed, label %compare, label %inner
compare:
  %i.next = add i64 %i, 1
  %short = icmp ult i64 %pitch, %further
  br i1 %short, label %yes, label %outer
yes:
  ret i1 true
no:
  ret i1 false
}

; The length of the run of bytes, from its first on, that holds all of its addresses modulo `period`.
define i64 @width(ptr %footprint, i64 %period) {
entry:
  %itemsize = call i64 @field(ptr %footprint, i64 4)
  %steps = call i64 @field(ptr %footprint, i64 5)
  br label %each
each:
  %i = phi i64 [0, %entry], [%next, %add]
  %width = phi i64 [%itemsize, %entry], [%wider, %add]
  %all = icmp eq i64 %i, %steps
  br i1 %all, label %done, label %add
add:
  %step = call %Step @pitch_and_span(ptr %footprint, i64 %i)
  %pitch = extractvalue %Step %step, 0
  %span = extractvalue %Step %step, 1
  %rest = urem i64 %pitch, %period
  %whole = icmp eq i64 %rest, 0
  %added = select i1 %whole, i64 0, i64 %span
  %wider = add i64 %width, %added
  %next = add i64 %i, 1
  br label %each
done:
  ret i64 %width
}

; Whether the two keep to different columns of rows that lie one of `a`'s strides apart.
define i1 @interleave(ptr %a, ptr %b) {
entry:
  %steps = call i64 @field(ptr %a, i64 5)
  %a.begin = load i64, ptr %a
  %b.begin = load i64, ptr %b
  %distance = sub i64 %b.begin, %a.begin
  br label %each
each:
  %i = phi i64 [0, %entry], [%next, %open], [%next, %try]
  %all = icmp eq i64 %i, %steps
  br i1 %all, label %done, label %open
open:
  %next = add i64 %i, 1
  %step = call %Step @pitch_and_span(ptr %a, i64 %i)
  %period = extractvalue %Step %step, 0
  %moves = icmp sgt i64 %period, 0
  br i1 %moves, label %try, label %each
try:
  %rest = srem i64 %distance, %period
  %negative = icmp slt i64 %rest, 0
  %wrap = select i1 %negative, i64 %period, i64 0
  %b.column = add i64 %rest, %wrap
  %a.width = call i64 @width(ptr %a, i64 %period)
  %b.width = call i64 @width(ptr %b, i64 %period)
  %b.stop = add i64 %b.column, %b.width
  %after = icmp uge i64 %b.column, %a.width
  %before.next = icmp ule i64 %b.stop, %period
  %between = and i1 %after, %before.next
  br i1 %between, label %done, label %each
done:
  %found = xor i1 %all, true
  ret i1 %found
}

; For two whose ranges of addresses meet.
define i1 @collide(ptr %a, ptr %b) {
entry:
  %a.writes = call i64 @field(ptr %a, i64 2)
  %a.suffers = call i64 @field(ptr %a, i64 3)
  %b.writes = call i64 @field(ptr %b, i64 2)
  %b.suffers = call i64 @field(ptr %b, i64 3)
  %a.harms = and i64 %a.writes, %b.suffers
  %b.harms = and i64 %b.writes, %a.suffers
  %harms = or i64 %a.harms, %b.harms
  %harmless = icmp eq i64 %harms, 0
  br i1 %harmless, label %no, label %look
look:
  %one.way = call i1 @interleave(ptr %a, ptr %b)
  %other.way = call i1 @interleave(ptr %b, ptr %a)
  %apart = or i1 %one.way, %other.way
  %collide = xor i1 %apart, true
  ret i1 %collide
no:
  ret i1 false
}

; Compares every pair of a few. More are sorted first, so that each is compared only with those that it meets.
define i1 @any_collide(ptr %footprints, i64 %count) {
entry:
  %many = icmp ugt i64 %count, 16
  br i1 %many, label %sort, label %outer
sort:
  call void @qsort(ptr %footprints, i64 %count, i64 8, ptr @by_begin)
  br label %outer
outer:
  %i = phi i64 [0, %entry], [0, %sort], [%i.next, %inner], [%i.next, %pair]
  %all = icmp eq i64 %i, %count
  br i1 %all, label %no, label %open
open:
  %i.next = add i64 %i, 1
  %a.at = getelementptr ptr, ptr %footprints, i64 %i
  %a = load ptr, ptr %a.at
  %a.range = load [2 x i64], ptr %a
  %a.begin = extractvalue [2 x i64] %a.range, 0
  %a.end = extractvalue [2 x i64] %a.range, 1
  br label %inner
inner:
  %j = phi i64 [%i.next, %open], [%j.next, %compare], [%j.next, %examine]
  %last = icmp eq i64 %j, %count
  br i1 %last, label %outer, label %pair
pair:
  %j.next = add i64 %j, 1
  %b.at = getelementptr ptr, ptr %footprints, i64 %j
  %b = load ptr, ptr %b.at
  %b.range = load [2 x i64], ptr %b
  %b.begin = extractvalue [2 x i64] %b.range, 0
  %b.end = extractvalue [2 x i64] %b.range, 1
  %past = icmp uge i64 %b.begin, %a.end
  %all.past = and i1 %past, %many
  br i1 %all.past, label %outer, label %compare
compare:
  %before = icmp ule i64 %b.end, %a.begin
  %apart = or i1 %past, %before
  br i1 %apart, label %inner, label %examine
examine:
  %collide = call i1 @collide(ptr %a, ptr %b)
  br i1 %collide, label %yes, label %inner
yes:
  ret i1 true
no:
  ret i1 false
}

define i32 @by_begin(ptr %left, ptr %right) {
  %a = load ptr, ptr %left
  %b = load ptr, ptr %right
  %a.begin = load i64, ptr %a
  %b.begin = load i64, ptr %b
  %order = call i32 @llvm.ucmp.i32.i64(i64 %a.begin, i64 %b.begin)
  ret i32 %order
}
