repo:
  namespace: oneside
  api: v2.0
