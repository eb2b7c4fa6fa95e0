// Draws a Plotly figure in place. st.plotly_chart mounts a new chart whenever the data changes,
// which on a live page would flicker and lose the viewer's zoom.

const OPTIONS = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };

function plotly(address) {
  window.tokencurvePlotly ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    Object.assign(script, { src: address, onload: () => resolve(window.Plotly), onerror: reject });
    document.head.append(script);
  });
  return window.tokencurvePlotly;
}

export default function ({ data, parentElement }) {
  const chart = parentElement.querySelector(".tc-chart");
  chart.style.height = `${data.height}px`;
  chart.setAttribute("aria-label", data.title);
  plotly(data.plotly).then((Plotly) => {
    if (chart.drawn === data.figure) return;
    chart.drawn = data.figure;
    const figure = JSON.parse(data.figure);
    Plotly.react(chart, figure.data, figure.layout, OPTIONS);
    chart.removeAllListeners("plotly_click");
    chart.on("plotly_click", ({ points }) => {
      const link = points[0].data.meta?.link;
      if (link) window.location.assign(link);
    });
  });
}
