# The DIR paper's Table 2: Office-Home. It chooses λ on source validation, from values it does not list.
data: shards/office-home
protocol: dir-paper
methods: [erm, groupdro, mixup, mldg, coral, mmd, mtl, sagnet, dir]
seeds: [0, 1, 2, 3, 4]
search: {method.lambda_reg: [0.1, 1, 10]}
