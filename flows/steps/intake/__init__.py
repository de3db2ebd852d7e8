"""The steps of `intake`.

`surveying` finds what is new, `claims` decides which examination a folder holds, `importing` reads
its boxes, and `counting` stores it. `receiving` takes one folder through these, and `running` a
whole inbox. Only `counting` imports torch.
"""
