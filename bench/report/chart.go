package report

import (
	"errors"
	"image/color"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/internal/display"
)

// bar is one line's ratio. Lengths are logarithms, so that a loss points left.
type bar struct {
	name, label, verdict string
	length, target       float64
}

var verdictColors = map[string]color.Color{
	met:       color.RGBA{0x00, 0x72, 0xb2, 0xff},
	missed:    color.RGBA{0xd5, 0x5e, 0x00, 0xff},
	undecided: color.Gray{0xaa},
}

// bars has every line that has a ratio as its target, the last first.
func bars(tables []*table) (all []bar) {
	for _, t := range tables {
		for _, l := range t.lines {
			ratio, compared := l.ratio()
			if !compared || t.targetRatio(l) == 0 {
				continue
			}
			b := bar{name: l.row.Title, label: l.showRatio(), target: math.Log10(t.targetRatio(l))}
			if t.queues > 0 {
				b.name += " (" + display.Count(t.queues, "queue") + ")"
			}
			if _, b.verdict = t.judge(l); ratio.low > 0 {
				b.length = math.Log10(ratio.low)
			} else if ratio.high < 1 {
				b.length = math.Log10(ratio.high)
			}
			all = append(all, b)
		}
	}
	slices.Reverse(all)
	return all
}

// Chart draws the ratios to the best peer as SVG, each with its target.
func Chart(out io.Writer, files ...results.File) error {
	all := bars(tabulate(files))
	if len(all) == 0 {
		return errors.New("there is nothing to chart: no row was run on both " + results.Subject + " and a peer")
	}
	p := plot.New()
	p.Title.Text = results.Subject + " against the best peer. Blue meets the target (+), and orange misses it."
	p.X.Label.Text = "Times better. Left of 1× is a loss."
	p.X.Min, p.X.Max = math.Log10(0.5), 1
	var names []string
	for i, b := range all {
		if err := b.draw(p, float64(i)); err != nil {
			return err
		}
		names = append(names, b.name)
	}
	p.X.Min, p.X.Max = p.X.Min-0.3, p.X.Max+0.3 // Room for the labels beside the longest bars.
	p.Title.Padding = vg.Points(8)
	p.NominalY(names...)
	p.X.Tick.Marker = ratioTicks()
	image, err := p.WriterTo(11*vg.Inch, vg.Points(float64(70+18*len(all))), "svg")
	if err == nil {
		_, err = image.WriteTo(out)
	}
	return err
}

func (b bar) draw(p *plot.Plot, y float64) error {
	body, bodyErr := plotter.NewBarChart(plotter.Values{b.length}, vg.Points(12))
	target, targetErr := plotter.NewScatter(plotter.XYs{{X: b.target, Y: y}})
	label, labelErr := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{{X: max(b.length, b.target), Y: y}}, Labels: []string{b.label}})
	if err := errors.Join(bodyErr, targetErr, labelErr); err != nil {
		return err
	}
	body.Horizontal, body.XMin, body.Color, body.LineStyle.Width = true, y, verdictColors[b.verdict], 0
	target.Shape, target.Radius = draw.PlusGlyph{}, vg.Points(5)
	label.Offset.X, label.TextStyle[0].YAlign = vg.Points(8), text.YCenter
	p.Add(body, target, label)
	return nil
}

func ratioTicks() (ticks plot.ConstantTicks) {
	for decade := -3; decade <= 4; decade++ {
		for _, step := range []float64{1, 2, 5} {
			ratio := step * math.Pow10(decade)
			ticks = append(ticks, plot.Tick{Value: math.Log10(ratio), Label: rounded(ratio) + "×"})
		}
	}
	return ticks
}
