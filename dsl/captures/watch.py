"""Watches the user's frames while a kernel is traced."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import CO_GENERATOR
from types import CodeType, FrameType, FunctionType
from typing import Any

from lanewise.dsl.captures.frames import Shadow, prepare_call
from lanewise.dsl.captures.guards import Captures
from lanewise.dsl.captures.libraries import is_atom, is_library, module_of
from lanewise.dsl.captures.reads import Reads, kernel_parts
from lanewise.dsl.captures.values import objects_in
from lanewise.dsl.graph.source import Line
from lanewise.dsl.interception.instructions import Interceptor
from lanewise.ir.errors import Error


def watched_call(function: Callable[..., Any], args: Sequence[Any], static: Mapping[str, Any]) -> tuple[Any, Captures]:
    """The function's result, and what it read."""
    objects = list(objects_in(dict(static)))
    if _is_primitive(function) and all(is_atom(type(each)) and not callable(each) for each in objects):
        return function(*args, **static), Captures()
    watcher = _Watcher()
    for each in (function, *objects):
        watcher.reads.reach(each)
    prepare_call(watcher.reads, function, list(static.values()))
    return watcher.run(function, args, static), watcher.reads.captures()


def _is_primitive(function: Any) -> bool:
    """Whether it is one of the library's, or is made only from those."""
    if parts := kernel_parts(function):
        return all(map(_is_primitive, parts))
    return type(function) is FunctionType and module_of(function).startswith("lanewise.primitives")


class _Watcher:
    """A debugger's or a coverage tool's hook still gets its events, and is put back afterwards."""

    def __init__(self) -> None:
        self.reads = Reads(self._line)
        self._interceptor = Interceptor()
        self._shadows: dict[FrameType, Shadow] = {}
        self._hooks: dict[FrameType, Any] = {}  # The other tool's hook for each watched frame.
        self._renewed: dict[int, CodeType] = {}
        self._current: FrameType | None = None
        self._refusal: Error | None = None
        self._other = sys.gettrace()
        self._hook = self._on_call

    @property
    def may_pause(self) -> bool:
        """Under a hook, 3.11 runs all code at a third of its speed. Later versions pay instead to switch one."""
        return self._other is None and sys.version_info < (3, 12)

    def run(self, function: Callable[..., Any], args: Sequence[Any], static: Mapping[str, Any]) -> Any:
        # 3.12 reports opcodes only if some frame has asked before `settrace`. This one never runs.
        idle: Any = (None for _ in ())
        idle.gi_frame.f_trace_opcodes = True
        idle.gi_frame.f_trace_opcodes = False
        sys.settrace(self._hook)
        try:
            result = function(*args, **static)
        finally:
            if (hook := sys.gettrace()) is not self._hook:
                self.reads.give_up("was interrupted by a debugger")
            self._release_frames()
            sys.settrace(self._other if hook is self._hook or hook is None else hook)
        if self._refusal:  # The kernel caught it.
            raise self._refusal
        self.reads.escape(result)
        return result

    def _release_frames(self) -> None:
        """3.12 crashes if a frame asks for opcodes in a thread with no hook, while another thread has one."""
        for frame in self._shadows:
            frame.f_trace_opcodes = False
        self._shadows.clear()
        self._hooks.clear()
        self._current = None

    def _line(self) -> Line | None:
        frame = self._current
        return (frame.f_code.co_filename, frame.f_lineno) if frame else None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        theirs = self._other and self._forward(self._other, frame, event, argument)
        code = frame.f_code
        if id(code) not in self.reads.functions and (frame.f_back not in self._shadows or _is_aside(frame)):
            return theirs
        if frame not in self._shadows:
            self._shadows[frame] = Shadow(self.reads, frame)
            self.reads.enter(code)
            self._interceptor.enter(frame)
        self._hooks[frame] = theirs
        frame.f_trace = self._on_event
        frame.f_trace_opcodes = True
        if sys.version_info >= (3, 12) and id(code) not in self._renewed:
            self._renew_opcode_events(frame)
        return self._on_event

    def _renew_opcode_events(self, frame: FrameType) -> None:
        """CPython drops them from code that had them before a second tool, such as a profiler, was switched on."""
        self._renewed[id(frame.f_code)] = frame.f_code
        if sys.version_info >= (3, 13):
            frame.f_trace_opcodes = False
            frame.f_trace_opcodes = True
        else:
            sys.settrace(None)
            sys.settrace(self._hook)

    def _forward(self, hook: Any, frame: FrameType, event: str, argument: Any) -> Any:
        """A hook may install itself again, or remove itself."""
        answer = hook(frame, event, argument)
        if (installed := sys.gettrace()) is not self._hook:
            self._other = installed
            sys.settrace(self._hook)
        return answer

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        shadow = self._shadows.get(frame)
        if shadow is None:  # A generator that outlived the trace.
            return None
        self._current = frame
        if event == "opcode":
            try:
                self._interceptor.step(frame, shadow.step())
            except BaseException as error:  # Python removes a hook that raises.
                self._refusal = error if isinstance(error, Error) else None
                self._release_frames()
                raise
            return self._on_event
        if theirs := self._hooks[frame]:
            self._hooks[frame] = self._forward(theirs, frame, event, argument)
        if event == "exception" and argument[0] is not StopIteration:
            shadow.unwind()
        elif event == "return":
            self._on_return(frame, argument)
        return self._on_event

    def _on_return(self, frame: FrameType, result: Any) -> None:
        caller = self._shadows.get(frame.f_back)  # type: ignore[arg-type]
        if frame.f_code.co_flags & CO_GENERATOR:
            self.reads.escape(result)
            return
        del self._shadows[frame], self._hooks[frame]
        self._interceptor.leave(frame)
        if caller and caller.awaits_result:
            caller.receive(result)
        else:
            self.reads.escape(result)


def _is_aside(frame: FrameType) -> bool:
    """Whether it runs a library's code, or code that the garbage collector has called."""
    code = frame.f_code
    if is_library(frame.f_globals.get("__name__")) or code.co_name == "__del__":
        return True
    return any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)
