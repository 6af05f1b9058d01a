package report

import (
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A Margin is how a figure stands to its target.
type Margin struct {
	Name, Label string
	Factor      float64 // how many times better than the target it is
	Met         bool
}

var (
	metStyle    = draw.GlyphStyle{Color: color.RGBA{0, 120, 70, 255}, Shape: draw.CircleGlyph{}, Radius: 4}
	missedStyle = draw.GlyphStyle{Color: color.RGBA{200, 40, 40, 255}, Shape: draw.PyramidGlyph{}, Radius: 5}
)

// PlotMargins writes targets.svg to dir. Factors beyond ten, either way, are
// drawn as ten.
func PlotMargins(dir string, margins []Margin) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = "Targets", "times better than the target"
	margins = slices.Clone(margins)
	slices.Reverse(margins)
	var dots plotter.XYLabels
	var names []string
	for i, m := range margins {
		dots.XYs = append(dots.XYs, plotter.XY{X: min(max(m.Factor, 0.1), 10), Y: float64(i)})
		dots.Labels, names = append(dots.Labels, m.Label), append(names, m.Name)
	}
	marks, err := plotter.NewScatter(dots)
	if err != nil {
		return err
	}
	marks.GlyphStyleFunc = func(i int) draw.GlyphStyle {
		if margins[i].Met {
			return metStyle
		}
		return missedStyle
	}
	labels, err := plotter.NewLabels(dots)
	if err != nil {
		return err
	}
	labels.Offset = vg.Point{X: 7, Y: 2}
	bound, err := plotter.NewLine(plotter.XYs{{X: 1, Y: -0.5}, {X: 1, Y: float64(len(names)) - 0.5}})
	if err != nil {
		return err
	}
	p.Add(plotter.NewGrid(), bound, marks, labels)
	p.NominalY(names...)
	p.X.Min, p.X.Max, p.X.Scale = 0.07, 30, plot.LogScale{} // with room for names and labels
	p.X.Tick.Marker = plot.ConstantTicks{
		{Value: 0.1, Label: "≤ 0.1"}, {Value: 0.5, Label: "0.5"}, {Value: 1, Label: "1"}, {Value: 2, Label: "2"}, {Value: 10, Label: "≥ 10"},
	}
	return save(p, vg.Length(4+len(names))*0.6*vg.Centimeter, dir, "targets")
}
