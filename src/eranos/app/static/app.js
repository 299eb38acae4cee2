"use strict";

// Follow a job, and leave no page of progress for Back to land on.
const work = document.querySelector("[data-status]");
async function follow() {
  const doing = document.getElementById("doing"), bar = document.getElementById("progress");
  try {
    const status = await (await fetch(work.dataset.status)).json();
    if (status.over) return location.replace(location.href);
    if (doing.textContent !== status.text) doing.textContent = status.text;
    if (status.part === null) bar.removeAttribute("value");
    else bar.value = status.part;
    setTimeout(follow, 250);
  } catch {
    doing.textContent = "eranos has stopped. Start it again, and use the address that it prints.";
  }
}
if (work) follow();

// The slider and the typed epsilon follow each other, and the server says what they come to.
const choice = document.querySelector("[data-outlook]");
if (choice) {
  const slider = document.getElementById("stops"), typed = choice.elements.epsilon;
  const stops = slider.dataset.stops.split(" ").map(Number);
  let latest = 0;
  const place = () => {
    const gaps = stops.map(stop => Math.abs(stop - Number(typed.value.replace(",", "."))));
    slider.value = Math.max(gaps.indexOf(Math.min(...gaps)), 0);
    slider.setAttribute("aria-valuetext", `epsilon ${stops[slider.value]}`);
  };
  choice.addEventListener("input", async event => {
    if (event.target === slider) typed.value = stops[slider.value];
    place();
    const asked = ++latest, query = new URLSearchParams(new FormData(choice));
    const answer = await fetch(`${choice.dataset.outlook}?${query}`), html = await answer.text();
    if (asked === latest && answer.ok) document.getElementById("outlook").innerHTML = html;
  });
  // Enter would press the form's first button, which is the review's.
  choice.addEventListener("keydown", event => {
    if (event.key !== "Enter" || !event.target.name?.startsWith("others")) return;
    event.preventDefault();
    choice.querySelector("[formaction]").click();
  });
  place();
}

// A large file takes a while to arrive, before there is any job to follow.
document.addEventListener("submit", event => event.submitter?.classList.add("busy"));
addEventListener("pageshow", () => document.querySelector(".busy")?.classList.remove("busy"));

// A file that is dropped beside its field would otherwise replace the page.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, event => {
    if (event.target.type !== "file" && event.dataTransfer.types.includes("Files")) {
      event.preventDefault();
    }
  });
}

const problem = document.querySelector("[aria-invalid]") ?? document.getElementById("problem");
problem?.closest("details")?.setAttribute("open", "");
problem?.focus();
