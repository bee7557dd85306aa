version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
    breaking:
      use: [FILE]
  - path: third_party
    lint:
      ignore: [third_party]
    breaking:
      ignore: [third_party]
