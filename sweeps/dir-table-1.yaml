# The DIR paper's Table 1: PACS. It chooses λ on source validation, from values it does not list.
data: shards/pacs
protocol: dir-paper
methods: [erm, groupdro, mixup, mldg, coral, mmd, mtl, sagnet, dir]
seeds: [0, 1, 2, 3, 4]
search: {method.lambda_reg: [0.1, 1, 10]}
