"""Progress bars, on a terminal only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from whylift.progress import shown_on


class _Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def begin(self, label: str, steps: int | None) -> Callable[[], None]:
        for task in self._progress.task_ids[-1:]:
            self._progress.update(task, total=1, completed=1)
        for task in self._progress.task_ids[:-8]:
            self._progress.remove_task(task)
        task = self._progress.add_task("".join(filter(str.isprintable, label))[:60], total=steps)
        return lambda: self._progress.advance(task)


@contextmanager
def progress_bars() -> Iterator[None]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bars = _Bars(progress)
        bars.begin("Starting", None)
        with shown_on(bars):
            yield
