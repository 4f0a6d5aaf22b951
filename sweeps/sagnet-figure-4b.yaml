# The SagNet paper's Figure 4(b): accuracy by adversarial weight. The values bracket its best, 0.1.
data: shards/pacs
protocol: sagnet-paper
methods: [erm, sagnet]
seeds: [0, 1, 2]
search: {method.lambda_adv: [0, 0.01, 0.03, 0.1, 0.3, 1]}
