from matplotlib.text import Text

from netsim.report.labels import shown_ticks, touching


def clashes_in(figure):
    """Describe each label that overlaps another, or that leaves the figure."""
    figure.draw_without_rendering()
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for axes in figure.axes:
        texts += [axes.title, *axes.texts, *(axes.legend_.get_texts() if axes.legend_ else ())]
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            texts += [axis.label, *shown_ticks(axis)]
    page = figure.bbox.padded(1)
    outside = (
        each for each in texts if each.get_text() and page.count_contains(Text.get_window_extent(each).corners()) < 4
    )
    return [
        *(f"{one.get_text()!r} overlaps {other.get_text()!r}" for one, other in touching(texts, -0.5)),
        *(f"{each.get_text()!r} leaves the figure" for each in outside),
    ]
