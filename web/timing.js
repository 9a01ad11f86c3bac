// A bar that splits the wait for an answer into the stages of `agent.timing`.

/** All the bars within `list` share one scale, which the longest of them sets. */
export function timingBar(timing, list) {
  const figure = document.getElementById("timing").content.firstElementChild.cloneNode(true);
  let total = 0;
  for (const stage of figure.querySelectorAll("[data-stage]")) {
    const ms = timing[stage.dataset.stage];
    stage.style.setProperty("--ms", ms);
    if (stage.matches("i")) total += ms;
    else stage.querySelector("dd").textContent = `${ms} ms`;
  }
  figure.querySelector("strong").textContent = `${total} ms`;
  figure.style.setProperty("--total", total);
  list.style.setProperty("--longest", Math.max(total, list.style.getPropertyValue("--longest")));
  return figure;
}
