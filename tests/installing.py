"""Makes a distribution appear installed."""


def install(folder, name, entry_points, source=""):
    """Write a distribution `name` with one module of that name into `folder`, which should be on the path."""
    (folder / f"{name}.py").write_text(source)
    info = folder / f"{name}-2.5.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.5\n")
    (info / "entry_points.txt").write_text(entry_points)
