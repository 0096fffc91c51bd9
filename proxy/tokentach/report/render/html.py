"""The report as one HTML file that needs nothing else: no script, no font, no request."""

from typing import Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokentach import __version__
from tokentach.records.text_safety import printable
from tokentach.report import words
from tokentach.report.analysis.group import Analysis
from tokentach.report.model import Report
from tokentach.report.options import Options
from tokentach.report.render import content
from tokentach.report.sentences.headline import about_headroom

# Plots take about a second a group, so a log of many models has them for its largest.
_MOST_GROUPS_PLOTTED: Final = 12


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render_page(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(
        values, content=content, words=words, version=__version__
    )
    # Character references survive any shell's idea of an encoding, PowerShell's included.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def render_html(report: Report, analyses: list[Analysis], options: Options) -> str:
    # matplotlib takes longer to import than most reports take to make.
    from tokentach.report.render.plots import plots_of

    plots = [plots_of(analysis, options) for analysis in analyses[:_MOST_GROUPS_PLOTTED]]
    return render_page(
        "report.html.j2", report=report, options=options, plots=plots, about_headroom=about_headroom
    )
