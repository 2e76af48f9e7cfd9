# Three nodes. Push the image of ../Dockerfile to your registry, name it below, and then:
#
#   lockd credentials credentials --hosts 'lockd-0.lockd,lockd-1.lockd,lockd-2.lockd,*.lockd.NAMESPACE.svc'
#   kubectl create secret generic lockd --from-file credentials
#   kubectl apply -f deploy/kubernetes.yml
#
# Clients list all three: lockd-0.lockd:7400, lockd-1.lockd:7400 and lockd-2.lockd:7400.
apiVersion: v1
kind: Service
metadata:
  name: lockd
spec:
  clusterIP: None
  # No node is ready until it has reached the others by these names.
  publishNotReadyAddresses: true
  selector: { app: lockd }
  ports:
    - { name: grpc, port: 7400 }
    - { name: https, port: 7401 }
    - { name: resp, port: 7402 }
    - { name: sentinel, port: 7403 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lockd
spec:
  serviceName: lockd
  replicas: 3
  # The first start needs every node.
  podManagementPolicy: Parallel
  # Readiness is of locks alone. In an upgrade, this gives a node's store the time to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: { app: lockd }
  template:
    metadata:
      labels: { app: lockd }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 7400, fsGroup: 7400 }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: lockd }
      containers:
        - name: lockd
          image: lockd
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: LOCKD_ADVERTISE, value: "$(POD).lockd:7400" }
            - { name: LOCKD_PEERS, value: "lockd-0.lockd:7400,lockd-1.lockd:7400,lockd-2.lockd:7400" }
            - { name: LOCKD_LOG_FORMAT, value: json }
          ports:
            - { name: grpc, containerPort: 7400 }
            - { name: https, containerPort: 7401 }
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            initialDelaySeconds: 30
          readinessProbe:
            httpGet: { path: /readyz, port: https, scheme: HTTPS }
            periodSeconds: 2
          resources:
            requests: { cpu: 500m, memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/lockd }
            - { name: credentials, mountPath: /etc/lockd/credentials, readOnly: true }
      volumes:
        - name: credentials
          secret: { secretName: lockd, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: lockd }
