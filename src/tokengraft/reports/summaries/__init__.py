"""Each report as the lines, tables and trees that the terminal shows."""

from tokengraft.reports.summaries import inspection, surgery
from tokengraft.reports.summaries.parts import summary
