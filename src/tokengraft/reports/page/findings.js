// The table of findings. Cells are filled through textContent, so tokens stay text.
const PAGE = 200;
const rows = JSON.parse(document.getElementById("data").textContent);
const [search, reason, count, more] = ["search", "reason", "count", "more"].map((id) =>
  document.getElementById(id),
);
const body = document.querySelector("#findings tbody");
const haystacks = rows.map((row) => row.join("\n").toLowerCase());
let matches = rows;

function showMore() {
  for (const row of matches.slice(body.rows.length, body.rows.length + PAGE)) {
    const line = body.insertRow();
    row.forEach((value, column) => {
      const cell = line.insertCell();
      const isToken = column === 2 && value !== null;
      const holder = isToken ? cell.appendChild(document.createElement("bdi")) : cell;
      holder.textContent = value ?? "";
      if (column === 1) cell.className = "figure";
    });
  }
  more.hidden = body.rows.length >= matches.length;
}

function filter() {
  const needle = search.value.toLowerCase();
  matches = rows.filter(
    (row, index) => (!reason.value || row[3] === reason.value) && haystacks[index].includes(needle),
  );
  count.textContent = `${matches.length.toLocaleString()} of ${rows.length.toLocaleString()}`;
  body.replaceChildren();
  showMore();
}

for (const name of new Set(rows.map((row) => row[3]))) reason.add(new Option(name, name));
search.addEventListener("input", filter);
reason.addEventListener("change", filter);
more.addEventListener("click", showMore);
filter();
