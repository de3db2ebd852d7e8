"""The steps of `intake`.

`surveying` finds what is new, `claims` decides which examination a folder holds, `importing` reads
its boxes, `counting` stores it, and `running` takes each folder through these. Only `counting`
imports torch.
"""
