// The finding as a PDF. pdf.py passes it in as JSON, and Typst never reads a string as markup.
#let finding = json(bytes(sys.inputs.finding))
#let (ink, grey) = (rgb("#161d22"), rgb("#4f5d67"))
#let rule = 0.3mm + ink
#let (margin, width) = (14mm, 182mm)

#set document(title: "Finding for " + finding.patient_id, date: if finding.signed_at != "" { auto })
#set text(font: finding.fonts, fallback: false, size: 9pt, fill: ink, lang: "en", ligatures: false)
#set par(spacing: 0.75em, leading: 0.55em)
#set block(spacing: 4mm)
#show heading: set text(size: 10pt)
#show heading: set block(below: 2.5mm)
// A word that could be longer than its column may break anywhere.
#show regex("[\w.@+=]{20,}"): word => word.text.clusters().join(box())

#let caption(words) = text(size: 7pt, fill: grey, tracking: 0.04em, upper(words))
#let muted(words) = text(size: 7.5pt, fill: grey, words)
#let large(words) = text(size: 15pt, weight: "bold", words)
#let lines(..items) = items.pos().filter(one => one not in (none, "")).map(par).join()
#let in-mm(size, otherwise) = if size == "" { otherwise } else { size + " mm" }

#let frame(still, side) = if still.jpeg == "" {
  block(width: side, height: side, fill: rgb("#e8ecee"), align(center + horizon, muted[No picture]))
} else {
  let (w, h) = still.size
  let pixel = side / calc.max(w, h)
  // Typst has no base64 of its own, but reads it within an SVG.
  let size = "width='" + str(w) + "' height='" + str(h) + "'"
  let jpeg = "<image " + size + " href='data:image/jpeg;base64," + still.jpeg + "'/>"
  let svg = "<svg xmlns='http://www.w3.org/2000/svg' " + size + ">" + jpeg + "</svg>"
  let picture = block(width: w * pixel, height: h * pixel, clip: true, {
    place(image(bytes(svg), format: "svg", width: 100%, alt: "The frame at " + still.when))
    if still.box != none {
      let (x, y, right, bottom) = still.box.map(value => value * pixel)
      let outline = rect(width: right - x, height: bottom - y, stroke: 0.7pt + rgb("#4dff9d"))
      place(top + left, dx: x, dy: y, outline)
    }
  })
  block(width: side, height: side, fill: black, align(center + horizon, picture))
}

#let head = grid(
  columns: (1fr, auto),
  column-gutter: 6mm,
  lines(
    caption[Colon capsule finding],
    large("Patient " + finding.patient_id),
    (
      if finding.exam_id != "" { "Examination " + finding.exam_id },
      if finding.accession != "" { "Accession number " + finding.accession },
      if finding.exam_date != "" { "Examined " + finding.exam_date },
    ).filter(one => one != none).join(" · "),
  ),
  rect(stroke: rule, inset: 2mm, text(size: 7.5pt, weight: "bold")[
    From research software. \ Not a medical device.
  ]),
)

#let polyp(number, found, side) = {
  let is-span = found.last != found.first
  let words = {
    heading("Polyp " + str(number) + ": " + in-mm(found.size_mm, "no size"))
    lines(
      if found.readers_sizes != "" { muted(found.readers_sizes) },
      ..found.words.values().map(line => line.join(": ")),
      found.first + if is-span { " to " + found.last },
      if is-span { muted("Picture at " + found.still.when) },
      if found.note != "" { "Note: " + found.note },
    )
  }
  let picture = block(breakable: false, frame(found.still, side))
  grid(columns: (side, 1fr), column-gutter: 3mm, picture, words)
}

#let outcome = block(stroke: (y: rule), inset: (y: 3mm), grid(
  columns: (auto, auto, 1fr),
  column-gutter: 8mm,
  lines(caption[Polyps], large(str(finding.polyps.len()))),
  lines(caption[Largest measured], large(in-mm(finding.largest_mm, "–"))),
  grid.cell(
    inset: (left: 4mm),
    stroke: (left: 1.2mm + rgb((yes: "#b3261e", no: "#8795a0", undecided: "#c98a00").at(finding.referral))),
    lines(
      caption[Referral for colonoscopy],
      large(upper(finding.referral.first()) + finding.referral.slice(1)) + h(2mm) + finding.reason,
      muted(finding.rule),
    ),
  ),
))

#let polyps = if finding.polyps == () { par(finding.without_polyps) } else {
  let is-wordy = finding.polyps.any(one => one.note.len() > 300)
  let columns = if finding.polyps.len() <= 3 or is-wordy { 1 } else { 2 }
  let side = if finding.polyps.len() <= 3 { 47mm } else { 34mm }
  set text(size: if columns == 1 { 9.5pt } else { 8pt })
  for row in finding.polyps.enumerate(start: 1).chunks(columns) {
    let cells = row.map(((number, found)) => polyp(number, found, side))
    let laid = grid(columns: (1fr,) * columns, column-gutter: 4mm, ..cells)
    // A polyp stays on one sheet, unless its text needs much of one.
    context block(breakable: measure(laid, width: width).height > 80mm, laid)
  }
}

#let left-out = block(breakable: false, {
  par(caption[Dismissed as not a polyp] + h(2mm) + finding.dismissed)
  let shown(still) = stack(spacing: 1mm, frame(still, 16.8mm), text(size: 6pt, still.when))
  if finding.dismissed_stills != () {
    grid(columns: (16.8mm,) * 10, column-gutter: 1.5mm, ..finding.dismissed_stills.map(shown))
  }
  if finding.set_aside != "" { par(caption[Not shown to the reader] + h(2mm) + finding.set_aside) }
})

#let signatures = block(breakable: false, width: 100%, stroke: (top: rule), inset: (top: 3mm), {
  let signer(one) = lines(caption(one.role), strong(one.reader), muted(one.when))
  grid(columns: (1fr,) * finding.signers.len(), column-gutter: 8mm, ..finding.signers.map(signer))
  par(muted(finding.small_print))
})

#context {
  set page(
    paper: "a4",
    margin: (x: margin, top: margin + measure(head, width: width).height + 4mm, bottom: 18mm),
    header: head,
    header-ascent: 4mm,
    footer: context muted({
      if finding.is_spelled [A character that no font could show is given by its Unicode number, as \[U+…\].]
      h(1fr)
      [Page #counter(page).display() of #counter(page).final().first()]
    }),
  )
  lines(..finding.notices.map(strong))
  outcome
  polyps
  left-out
  signatures
}
