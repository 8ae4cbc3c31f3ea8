# One job in application mode, for the Flink Kubernetes Operator. "Deploy on Kubernetes" in the manual explains it.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: assistant
spec:
  image: flink-memory  # built from the Dockerfile beside this file, and pushed to your registry
  flinkVersion: v2_3
  serviceAccount: flink
  restartNonce: 1  # raise this after a change to the ConfigMap or the Secret
  flinkConfiguration:
    # The operator replaces the image's config.yaml, so these three are repeated here.
    classloader.parent-first-patterns.additional: pemja.
    python.executable: /opt/flink-memory/bin/python
    python.client.executable: /opt/flink-memory/bin/python
    taskmanager.numberOfTaskSlots: "1"
    # Flink counts all of a pod's memory as its own. This share is left for Python and its models.
    taskmanager.memory.jvm-overhead.min: 2g
    taskmanager.memory.jvm-overhead.max: 2g
    execution.checkpointing.interval: 10s
    execution.checkpointing.dir: s3://my-bucket/assistant/checkpoints
    execution.checkpointing.savepoint-dir: s3://my-bucket/assistant/savepoints
    execution.checkpointing.externalized-checkpoint-retention: RETAIN_ON_CANCELLATION
    high-availability.type: kubernetes
    high-availability.storageDir: s3://my-bucket/assistant/high-availability
  jobManager:
    resource: {memory: 3072m, cpu: 1}
  taskManager:
    resource: {memory: 4096m, cpu: 2}
  podTemplate:
    spec:
      containers:
        - name: flink-main-container
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: job, configMap: {name: assistant}}
        - {name: secrets, secret: {secretName: assistant}}
  job:
    jarURI: local:///opt/flink/opt/flink-python-2.3.0.jar
    entryClass: org.apache.flink.client.python.PythonDriver
    args: [-pym, flink_memory, submit, /job/job.yaml]
    parallelism: 2
    upgradeMode: savepoint
