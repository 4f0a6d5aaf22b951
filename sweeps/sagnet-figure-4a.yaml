# The SagNet paper's Figure 4(a): accuracy by the stage after which styles are randomized.
data: shards/pacs
protocol: sagnet-paper
methods: [erm, sagnet]
seeds: [0, 1, 2]
search: {method.stage: [1, 2, 3, 4]}
