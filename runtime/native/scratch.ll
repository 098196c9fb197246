; Scratch memory. Each thread keeps the last few blocks that it released, so that a repeated call takes
; no page faults and finds its scratch in its own cache. A block's size is stored 64 bytes before it.

%Shelf = type {
  [8 x ptr], ; 0 blocks, by the address of their header; null where there is none
  i64,       ; 1 their bytes in all, at most 64 MiB
  i64        ; 2 where the search for room starts
}

@shelf.key = internal global i64 0

declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare ptr @calloc(i64, i64)
declare void @free(ptr)

define i32 @prepare_scratch() {
  %failure = call i32 @pthread_key_create(ptr @shelf.key, ptr @free_shelf)
  ret i32 %failure
}

; Runs when a thread ends.
define internal void @free_shelf(ptr %shelf) {
entry:
  br label %each
each:
  %i = phi i64 [0, %entry], [%next, %each]
  %header = call ptr @take(ptr %shelf, i64 %i)
  call void @free(ptr %header)
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, 8
  br i1 %last, label %done, label %each
done:
  call void @free(ptr %shelf)
  ret void
}

; This thread's shelf, or null if there is no memory for one.
define internal ptr @own_shelf() {
  %key = load i64, ptr @shelf.key
  %shelf = call ptr @pthread_getspecific(i64 %key)
  %missing = icmp eq ptr %shelf, null
  br i1 %missing, label %create, label %found
found:
  ret ptr %shelf
create:
  %new = call ptr @calloc(i64 1, i64 80)
  call i32 @pthread_setspecific(i64 %key, ptr %new)
  ret ptr %new
}

; Empties place `i` of the shelf and returns what was there.
define internal ptr @take(ptr %shelf, i64 %i) {
  %place = getelementptr ptr, ptr %shelf, i64 %i
  %header = load ptr, ptr %place
  %empty = icmp eq ptr %header, null
  br i1 %empty, label %done, label %remove
remove:
  store ptr null, ptr %place
  %size = load i64, ptr %header
  %held.at = getelementptr %Shelf, ptr %shelf, i64 0, i32 1
  %held = load i64, ptr %held.at
  %less = sub i64 %held, %size
  store i64 %less, ptr %held.at
  br label %done
done:
  ret ptr %header
}

define ptr @allocate(ptr %context, i64 %bytes) {
entry:
  %address = alloca ptr
  %absurd = icmp slt i64 %bytes, 0
  br i1 %absurd, label %fail, label %start
start:
  %shelf = call ptr @own_shelf()
  %shelfless = icmp eq ptr %shelf, null
  br i1 %shelfless, label %fail, label %look
look:
  %i = phi i64 [0, %start], [%next, %skip]
  %place = getelementptr ptr, ptr %shelf, i64 %i
  %kept = load ptr, ptr %place
  %empty = icmp eq ptr %kept, null
  br i1 %empty, label %skip, label %measure
measure:
  ; A block fits if it is large enough and no more than twice that.
  %size = load i64, ptr %kept
  %spare = sub i64 %size, %bytes
  %fits = icmp ule i64 %spare, %bytes
  br i1 %fits, label %reuse, label %skip
reuse:
  call ptr @take(ptr %shelf, i64 %i)
  %reused = getelementptr i8, ptr %kept, i64 64
  ret ptr %reused
skip:
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, 8
  br i1 %last, label %fresh, label %look
fresh:
  %with.header = add i64 %bytes, 64
  ; As NumPy does, a block of 4 MiB or more asks for huge pages: far fewer faults and TLB misses.
  %large = icmp uge i64 %bytes, 4194304
  %alignment = select i1 %large, i64 2097152, i64 64
  %error = call i32 @posix_memalign(ptr %address, i64 %alignment, i64 %with.header)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %granted
granted:
  %header = load ptr, ptr %address
  br i1 %large, label %advise, label %stamp
advise:
  call i32 @madvise(ptr %header, i64 %with.header, i32 $HUGE_PAGES)
  br label %stamp
stamp:
  store i64 %bytes, ptr %header
  %block = getelementptr i8, ptr %header, i64 64
  ret ptr %block
fail:
  ret ptr null
}

define void @release(ptr %context, ptr %block) {
entry:
  %nothing = icmp eq ptr %block, null
  br i1 %nothing, label %done, label %measure
measure:
  %header = getelementptr i8, ptr %block, i64 -64
  %size = load i64, ptr %header
  %shelf = call ptr @own_shelf()
  %large = icmp ugt i64 %size, 67108864
  %shelfless = icmp eq ptr %shelf, null
  %unwanted = or i1 %large, %shelfless
  br i1 %unwanted, label %discard, label %start
discard:
  call void @free(ptr %header)
  br label %done
start:
  %held.at = getelementptr %Shelf, ptr %shelf, i64 0, i32 1
  %cursor.at = getelementptr %Shelf, ptr %shelf, i64 0, i32 2
  %cursor = load i64, ptr %cursor.at
  br label %look
look:
  ; The first time round looks for a free place. The second frees blocks until this one has room.
  %tries = phi i64 [0, %start], [%next, %skip]
  %turned = add i64 %cursor, %tries
  %i = and i64 %turned, 7
  %crowded = icmp uge i64 %tries, 8
  br i1 %crowded, label %evict, label %try
evict:
  %evicted = call ptr @take(ptr %shelf, i64 %i)
  call void @free(ptr %evicted)
  br label %try
try:
  %place = getelementptr ptr, ptr %shelf, i64 %i
  %kept = load ptr, ptr %place
  %held = load i64, ptr %held.at
  %more = add i64 %held, %size
  %empty = icmp eq ptr %kept, null
  %light = icmp ule i64 %more, 67108864
  %room = and i1 %empty, %light
  br i1 %room, label %keep, label %skip
skip:
  %next = add i64 %tries, 1
  br label %look
keep:
  store ptr %header, ptr %place
  store i64 %more, ptr %held.at
  %after = add i64 %i, 1
  store i64 %after, ptr %cursor.at
  br label %done
done:
  ret void
}
