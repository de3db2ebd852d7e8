"""Read an examination's folder in an inbox. Nothing here writes.

`contents` tells whether it has changed, `exam_file` reads its `exam.yaml`, `layout` pairs its
recordings with their boxes, and `samples` recognises a recording wherever it has been moved.
"""
