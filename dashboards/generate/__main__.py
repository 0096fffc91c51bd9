from dashboards.generate import render

for path, text in render().items():
    path.write_text(text)
    print(f"Wrote {path}")
