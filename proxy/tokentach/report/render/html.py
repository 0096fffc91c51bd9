"""The report as one HTML file that needs nothing else: no script, no font, no request."""

from importlib.resources import files
from typing import Final

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from tokentach import __version__
from tokentach.report import words
from tokentach.report.build import Analysis
from tokentach.report.model import Report
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.render.plots import plots_of
from tokentach.report.text_safety import printable

# Plots take about a second a group, so a log of many models has them for its largest.
_MOST_GROUPS_PLOTTED: Final = 12


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render_html(report: Report, analyses: list[Analysis], options: Options) -> str:
    here = files(__package__)
    environment = Environment(
        autoescape=True, finalize=_as_text, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((here / "report.html.j2").read_text("utf-8")).render(
        report=report,
        options=options,
        plots=[plots_of(analysis, options) for analysis in analyses[:_MOST_GROUPS_PLOTTED]],
        content=content,
        words=words,
        version=__version__,
        style=Markup((here / "report.css").read_text("utf-8")),
    )
