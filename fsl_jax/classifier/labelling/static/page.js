// Keys, the search among the classes, and the progress bar. The server does everything else.

const search = document.querySelector("#search");
const choices = [...document.querySelectorAll("#choices button")];

// A second press before the next page has come would answer a photo that nobody has seen.
let sent = false;
document.addEventListener("submit", (event) => {
  if (sent) event.preventDefault();
  sent = true;
});
window.addEventListener("pageshow", () => (sent = false));

search?.addEventListener("input", () => {
  const typed = search.value.trim().toLowerCase();
  const name = (button) => button.value.toLowerCase();
  const exact = choices.find((button) => name(button) === typed);
  const best = exact ?? choices.find((x) => name(x).startsWith(typed)) ?? choices.find((x) => name(x).includes(typed));
  for (const button of choices) {
    button.hidden = !name(button).includes(typed);
    button.classList.toggle("match", typed !== "" && button === best);
  }
  document.querySelector("#new-class").hidden = typed === "" || exact !== undefined;
});

document.addEventListener("keydown", (event) => {
  if (event.target !== search && event.target.closest("input, textarea")) return;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.key === "Enter" && event.target.closest("a, button, summary")) return;
  let button;
  if (event.key === "Escape" && search) {
    search.value = "";
    search.dispatchEvent(new Event("input"));
    search.blur();
  } else if (event.key === "Enter" && search?.value) {
    button = document.querySelector(".match");
  } else if (!search?.value && (event.target !== search || event.key.length > 1)) {
    button = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  }
  if (button) {
    event.preventDefault();
    if (!event.repeat) button.click();
  } else if (event.key.length === 1 && event.key !== " ") {
    search?.focus();
  }
});

const bar = document.querySelector("progress");
const waiting = document.querySelector("#waiting");
async function follow() {
  const progress = await (await fetch("/progress")).json();
  if (bar) bar.value = progress.done;
  if (waiting && !progress.waiting) location.reload();
  else if (bar && progress.done < bar.max) setTimeout(follow, 1000);
}
if (bar || waiting) follow();
