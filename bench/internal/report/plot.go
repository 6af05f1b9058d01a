package report

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/ringrpc/ringrpc/bench/internal/measure"
	"github.com/ringrpc/ringrpc/bench/internal/workload"
)

// An Axis is a number in a case that a run can sweep.
type Axis struct {
	name   string
	field  func(*workload.Case) *int
	format func(int) string
}

// The axes.
var (
	BySize    = Axis{"size", func(c *workload.Case) *int { return &c.Size }, workload.FormatSize}
	ByCallers = Axis{"callers", func(c *workload.Case) *int { return &c.Callers }, strconv.Itoa}
	ByConns   = Axis{"connections", func(c *workload.Case) *int { return &c.Conns }, strconv.Itoa}
	ByRate    = Axis{"offered rate", func(c *workload.Case) *int { return &c.Rate }, strconv.Itoa}
)

var plotted = []struct {
	metric measure.Metric
	label  string
}{
	{measure.P50, "median latency"},
	{measure.P99, "p99 latency"},
	{measure.Rate, "operations per second"},
	{measure.Bandwidth, "bandwidth"},
}

// Plots writes SVG files to dir, one for each metric of each set of comparable
// cases. With sweeps there is a line for each system along each of those axes.
// Without, the systems are set side by side.
func Plots(dir string, results []*measure.Result, sweeps []Axis) error {
	for _, m := range plotted {
		have := slices.DeleteFunc(slices.Clone(results), func(r *measure.Result) bool { return r.Median[m.metric] <= 0 })
		if len(sweeps) == 0 {
			for _, group := range groupBy(have, func(r *measure.Result) string { return r.Case.Title() }) {
				if err := compare(dir, group, m.metric, m.label); err != nil {
					return err
				}
			}
		}
		for _, axis := range sweeps {
			for _, group := range groupBy(have, axis.title) {
				if err := axis.sweep(dir, group, m.metric, m.label); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// title describes what a case has in common with the others along the axis.
func (a Axis) title(r *measure.Result) string {
	c := r.Case
	if a.name == ByConns.name && c.Callers == c.Conns {
		c.Callers = 1 // the callers follow the connections
	}
	switch a.name {
	case BySize.name:
		c.Size = 0
	case ByCallers.name:
		c.Callers = 1
	case ByRate.name:
		c.Rate = 0
	}
	return c.Title()
}

func (a Axis) sweep(dir string, group []*measure.Result, m measure.Metric, label string) error {
	p := plot.New()
	p.Title.Text = a.title(group[0])
	p.X.Label.Text, p.Y.Label.Text = a.name, label
	p.Add(plotter.NewGrid())
	p.Legend.Top, p.Legend.Padding = true, 3
	var ticks plot.ConstantTicks
	for i, line := range groupBy(group, a.line) {
		var points plotter.XYs
		for _, r := range line {
			if x := *a.field(&r.Case); x > 0 {
				points = append(points, plotter.XY{X: float64(x), Y: r.Median[m]})
				ticks = append(ticks, plot.Tick{Value: float64(x), Label: a.format(x)})
			}
		}
		slices.SortFunc(points, func(a, b plotter.XY) int { return int(a.X - b.X) })
		curve, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		curve.Color, curve.Dashes = plotutil.DarkColors[i%len(plotutil.DarkColors)], plotutil.Dashes(i/len(plotutil.DarkColors))
		marks.Color, marks.Shape = curve.Color, plotutil.Shape(i)
		p.Add(curve, marks)
		p.Legend.Add(a.line(line[0]), curve, marks)
	}
	if len(ticks) == 0 {
		return nil
	}
	slices.SortFunc(ticks, func(a, b plot.Tick) int { return int(a.Value - b.Value) })
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, slices.Compact(ticks)
	// The room on the right is for the legend.
	p.X.Max *= max(2, math.Pow(p.X.Max/p.X.Min, 0.3))
	logAxis(&p.Y, m)
	return save(p, 12*vg.Centimeter, dir, fmt.Sprintf("%s %s by %s", p.Title.Text, label, a.name))
}

// line names the curve that a result is on.
func (a Axis) line(r *measure.Result) string {
	if c := r.Case; a.name != ByConns.name && c.Conns > 1 && c.Conns < c.Callers {
		return fmt.Sprintf("%s, %d connections", name(r), c.Conns)
	}
	return name(r)
}

// compare draws dots rather than bars, whose lengths would mean nothing on a
// logarithmic axis.
func compare(dir string, group []*measure.Result, m measure.Metric, label string) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = group[0].Case.Title(), label
	var dots plotter.XYLabels
	var names []string
	for _, r := range slices.Backward(group) {
		dots.XYs = append(dots.XYs, plotter.XY{X: r.Median[m], Y: float64(len(names))})
		dots.Labels = append(dots.Labels, Format(m, r.Median[m]))
		names = append(names, name(r))
	}
	marks, err := plotter.NewScatter(dots)
	if err != nil {
		return err
	}
	marks.Color, marks.Shape, marks.Radius = plotutil.DarkColors[2], draw.CircleGlyph{}, 4
	labels, err := plotter.NewLabels(dots)
	if err != nil {
		return err
	}
	labels.Offset = vg.Point{X: 7, Y: 2}
	p.Add(plotter.NewGrid(), marks, labels)
	p.NominalY(names...)
	p.Y.Min, p.Y.Max = -0.5, float64(len(names))-0.5
	logAxis(&p.X, m)
	return save(p, vg.Length(3+len(names))*0.8*vg.Centimeter, dir, p.Title.Text+" "+label)
}

// logAxis widens the axis to powers of ten, and labels those.
func logAxis(axis *plot.Axis, m measure.Metric) {
	low, high := int(math.Floor(math.Log10(axis.Min))), int(math.Floor(math.Log10(axis.Max)))+1
	var ticks plot.ConstantTicks
	for power := low; power <= high; power++ {
		ticks = append(ticks, plot.Tick{Value: math.Pow10(power), Label: Format(m, math.Pow10(power))})
	}
	axis.Min, axis.Max = math.Pow10(low), math.Pow10(high)
	axis.Scale, axis.Tick.Marker = plot.LogScale{}, ticks
}

func save(p *plot.Plot, height vg.Length, dir, name string) error {
	const margin = vg.Centimeter / 2
	canvas := vgsvg.New(20*vg.Centimeter, height+2*margin)
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, margin, -margin))
	var svg bytes.Buffer
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// Few viewers have the font that the text was laid out in. Times has its widths.
	data := bytes.ReplaceAll(svg.Bytes(), []byte("Liberation Serif"), []byte("Liberation Serif,Times New Roman,Times,serif"))
	return os.WriteFile(filepath.Join(dir, measure.FileName(name)+".svg"), data, 0o666)
}
