"""The commands. Each imports its machinery when it runs, so that help is instant."""

from cyclopts import App

from whylift import __version__
from whylift.cli.analyze import analyze, demo
from whylift.cli.attribute import attribute, feedback
from whylift.cli.compile import compile_kernels
from whylift.cli.did import did
from whylift.cli.discover import discover
from whylift.cli.match import match
from whylift.cli.plan import plan
from whylift.cli.score import score
from whylift.cli.select import select

app = App(
    "whylift",
    help="From who got what and what happened, to whom to treat.",
    version=__version__,
    help_format="plaintext",
    result_action="return_value",
)
app.command(demo, sort_key=0)
app.command(analyze, sort_key=1)
app.command(score, sort_key=2)
app.command(match, sort_key=3)
app.command(did, sort_key=4)
app.command(plan, sort_key=5)
app.command(select, sort_key=6)
app.command(attribute, sort_key=7)
app.command(feedback, sort_key=8)
app.command(discover, sort_key=9)
app.command(compile_kernels, name="compile", sort_key=10)
